"""Makes graphs from edge lists, and changes between their homogeneous and typed forms."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .._bridge import CPU
from .._graph import Triple, _indexed
from ._errors import EID, ETYPE, NID, NTYPE, DGLError
from ._fields import require_idtype
from ._graph import DGLGraph, make, stacked
from ._topology import HOMOGENEOUS, Pair, Schema, Topology, block_schema, named_schema
from .random import choice

_IDS = (torch.int64, torch.int32)
Sizes = tuple[int | None, int | None]


def _vector(ids: Any, idtype: torch.dtype | None) -> Tensor:
    if not isinstance(ids, Tensor):
        ids = torch.as_tensor(ids.copy() if hasattr(ids, "strides") else ids, device=CPU).long()
    elif ids.dtype not in (torch.int64, torch.int32):
        if idtype is None:
            raise DGLError(f"Expect node IDs to be int32 or int64, but got {ids.dtype}.")
        ids = ids.long()
    if ids.dim() != 1:
        raise DGLError(f"Expect node IDs to be a vector, but got shape {list(ids.shape)}.")
    return ids


def _edges(data: Any, idtype: torch.dtype | None) -> tuple[Pair, Sizes]:
    """Any form that DGL takes, and the numbers of sources and destinations that it implies."""
    if isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], str):
        form, parts = data[0], [_vector(own, idtype) for own in data[1]]
        if form == "coo":
            return (parts[0], parts[1]), (None, None)
        if form not in ("csr", "csc") or len(parts) != 3:
            raise DGLError(f'Expect "coo", or "csr" or "csc" with three tensors, not "{form}".')
        starts, others, ids = parts
        ends = [torch.repeat_interleave(starts.diff()).to(others.dtype), others]
        first, second = (own[ids.argsort()] if len(ids) else own for own in ends)
        count = len(starts) - 1
        return (
            ((first, second), (count, None)) if form == "csr" else ((second, first), (None, count))
        )
    if hasattr(data, "tocoo"):
        matrix = data.tocoo()
        return (_vector(matrix.row, idtype), _vector(matrix.col, idtype)), matrix.shape
    if hasattr(data, "is_directed"):
        from ._libraries import from_networkx

        own = from_networkx(data)
        return own.edges(), (own.num_nodes(), own.num_nodes())
    if isinstance(data, list):
        data = tuple(zip(*data)) if data else ((), ())
    if not isinstance(data, tuple) or len(data) != 2:
        raise DGLError(f"Unsupported graph data type: {type(data).__name__}; give (src, dst).")
    return (_vector(data[0], idtype), _vector(data[1], idtype)), (None, None)


def _built(
    schema: Schema, data: Sequence[Any], given: Sequence[int | None], idtype: Any, device: Any
) -> DGLGraph:
    """`data` is by relation. `given` is by node type, with `None` for a count to be found."""
    if idtype is not None:
        require_idtype(idtype)
    counts, edges = [0 if own is None else int(own) for own in given], []
    for (src, _, dst), own in zip(schema.relations, data):
        pair, sizes = _edges(own, idtype)
        edges.append(pair)
        for kind, ids, size in zip((src, dst), pair, sizes):
            if given[kind] is None:
                found = size if size is not None else int(ids.max()) + 1 if len(ids) else 0
                counts[kind] = max(counts[kind], found)
    forms = {(ids.dtype, ids.device) for pair in edges for ids in pair}
    if len(forms) > 1:
        kinds, places = (set(own) for own in zip(*forms))
        if (len(kinds) > 1 and idtype is None) or (len(places) > 1 and device is None):
            raise DGLError(f"Expect all node IDs to have one type and device, but got {forms}.")
    dtype, place = forms.pop() if forms else (torch.int64, CPU)
    if device is not None:
        place = CPU if torch.device(device).type == "cpu" else _indexed(device)
    if min(counts, default=0) < 0:
        raise DGLError(f"A graph cannot have {min(counts)} nodes.")
    return make(Topology.build(schema, counts, edges, idtype or dtype, place))


def graph(
    data: Any,
    *,
    num_nodes: int | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
    row_sorted: bool = False,
    col_sorted: bool = False,
) -> DGLGraph:
    """A graph with one node type and one relation, from `(src, dst)`."""
    if type(data) is tuple and len(data) == 2 and type(num_nodes) is int and device is None:
        # Small graphs are made by the hundred, mostly in this form.
        src, dst = data
        if type(src) is type(dst) is Tensor and src.is_cpu and dst.is_cpu and num_nodes >= 0:
            if (kind := src.dtype) is dst.dtype in _IDS and idtype in (None, *_IDS):
                if src.dim() == 1 == dst.dim():
                    return make(
                        Topology.build(HOMOGENEOUS, [num_nodes], [data], idtype or kind, CPU)
                    )
    return _built(HOMOGENEOUS, [data], [num_nodes], idtype, device)


def _sorted_relations(data_dict: Mapping[Triple, Any]) -> list[Triple]:
    for name in data_dict:
        if not isinstance(name, tuple) or len(name) != 3:
            raise DGLError(f"An edge type is (source type, name, destination type), not {name!r}.")
    return sorted(data_dict)


def _counted(names: Any, given: Mapping[str, int] | None) -> dict[str, int | None]:
    if given is None:
        return dict.fromkeys(sorted(set(names)))
    if missing := set(names) - set(given):
        raise DGLError(f"The number of nodes is not given for the types {sorted(missing)}.")
    return dict(sorted(given.items()))


def heterograph(
    data_dict: Mapping[Triple, Any],
    num_nodes_dict: Mapping[str, int] | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """A graph from `(src, dst)` for each (source type, name, destination type)."""
    names = _sorted_relations(data_dict)
    counts = _counted([ntype for name in names for ntype in name[::2]], num_nodes_dict)
    data = [data_dict[name] for name in names]
    return _built(named_schema(list(counts), names), data, list(counts.values()), idtype, device)


def create_block(
    data_dict: Any,
    num_src_nodes: Any = None,
    num_dst_nodes: Any = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """A block, from what `graph` or `heterograph` takes."""
    given = [num_src_nodes, num_dst_nodes]
    if not isinstance(data_dict, Mapping):
        data_dict = {HOMOGENEOUS.canonical[0]: data_dict}
        given = [None if own is None else {"_N": own} for own in given]
    names = _sorted_relations(data_dict)
    src, dst = (_counted([name[end] for name in names], own) for end, own in zip((0, 2), given))
    schema, data = block_schema(list(src), list(dst), names), [data_dict[name] for name in names]
    return _built(schema, data, [*src.values(), *dst.values()], idtype, device)


def block_to_graph(block: DGLGraph) -> DGLGraph:
    """The block as a plain graph, whose node types end in `_src` and `_dst`."""
    old = block._topology
    topology = old.rebuilt(schema=named_schema(old.schema.keys, old.schema.triples))
    own = block.local_var()
    return make(topology, own._node_frames, own._edge_frames)


def to_homogeneous(
    G: DGLGraph,
    ndata: Any = None,
    edata: Any = None,
    store_type: bool = True,
    return_count: bool = False,
) -> Any:
    """All nodes as one type and all edges as one relation, with the fields that are named."""
    old = G._topology
    first = list(accumulate([0, *old.counts]))
    pairs = zip(old.schema.relations, old.all_ends())
    src, dst = zip(*[(src + first[s], dst + first[d]) for (s, _, d), (src, dst) in pairs])
    topology = old.rebuilt([(torch.cat(src), torch.cat(dst))], first[-1:], HOMOGENEOUS)
    nodes = stacked(G._node_frames, range(len(old.counts)), ndata or [], G.device, G.idtype)
    edges = stacked(G._edge_frames, range(len(old.sizes)), edata or [], G.device, G.idtype)
    if not store_type:
        del nodes[NTYPE], edges[ETYPE]
    new = make(topology, [nodes], [edges])
    return (new, list(old.counts), list(old.sizes)) if return_count else new


def to_heterogeneous(
    G: DGLGraph,
    ntypes: Sequence[str],
    etypes: Sequence[str],
    ntype_field: str = NTYPE,
    etype_field: str = ETYPE,
    metagraph: Any = None,
) -> DGLGraph:
    """Undoes `to_homogeneous`. `NID` and `EID` hold the ids in `G`."""
    if not G.is_homogeneous:
        raise DGLError("The input graph should be homogeneous.")
    kinds, (src, dst) = G.ndata[ntype_field].long(), G._topology.ends(0)
    nodes = {name: (kinds == i).nonzero().squeeze(1) for i, name in enumerate(ntypes)}
    local = torch.empty_like(kinds)
    for ids in nodes.values():
        local[ids] = torch.arange(len(ids), device=ids.device)
    triples = torch.stack([kinds[src], G.edata[etype_field].long(), kinds[dst]], 1)
    if metagraph is None:
        found = triples.unique(dim=0).tolist()
    else:
        listed = metagraph.edges(keys=True)
        found = [[ntypes.index(s), etypes.index(name), ntypes.index(d)] for s, d, name in listed]
    edges = {
        (ntypes[s], etypes[r], ntypes[d]): (triples == triples.new_tensor([s, r, d])).all(1)
        for s, r, d in found
    }
    edges = {name: mask.nonzero().squeeze(1) for name, mask in edges.items()}
    data = {name: (local[src[ids]], local[dst[ids]]) for name, ids in edges.items()}
    new = heterograph(data, {name: len(ids) for name, ids in nodes.items()}, G.idtype, G.device)
    new._node_frames = [G._node_frames[0].subframe(nodes[name], NID) for name in new.ntypes]
    new._edge_frames = [G._edge_frames[0].subframe(edges[r], EID) for r in new.canonical_etypes]
    for frames, field in ((new._node_frames, ntype_field), (new._edge_frames, etype_field)):
        for frame in frames:
            del frame[field]
    return new


def _random_pairs(sources: int, targets: int, count: int) -> Pair:
    keys = choice(sources * targets, count, replace=False)
    return keys // max(targets, 1), keys % max(targets, 1)


def rand_graph(
    num_nodes: int, num_edges: int, idtype: torch.dtype = torch.int64, device: Any = CPU
) -> DGLGraph:
    """So many distinct edges, drawn uniformly."""
    pairs = _random_pairs(num_nodes, num_nodes, num_edges)
    return graph(pairs, num_nodes=num_nodes, idtype=idtype, device=device)


def rand_bipartite(
    utype: str,
    etype: str,
    vtype: str,
    num_src_nodes: int,
    num_dst_nodes: int,
    num_edges: int,
    idtype: torch.dtype = torch.int64,
    device: Any = CPU,
) -> DGLGraph:
    """Like `rand_graph`, between two node types."""
    data = {(utype, etype, vtype): _random_pairs(num_src_nodes, num_dst_nodes, num_edges)}
    return heterograph(data, {utype: num_src_nodes, vtype: num_dst_nodes}, idtype, device)
