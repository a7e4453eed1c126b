"""New graphs with other edges."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native, ops
from .._bridge import CPU, context
from .._graph import grouping
from ._errors import EID, NID, DGLError, translated
from ._frame import Frame
from ._graph import DGLGraph, make
from ._members import Members
from ._subgraphs import followed, transformed
from ._topology import HOMOGENEOUS, Topology, renumbered, schema_of


def _copies(frames: Sequence[Frame], wanted: Any) -> list[Frame] | None:
    return [frame.clone() for frame in frames] if wanted else None


def _still_batched(g: DGLGraph, topology: Topology) -> Members | None:
    return g._members and Members.of_nodes(g._members.nodes, topology)


def _within_one_type(g: DGLGraph, numbers: Any, name: str) -> None:
    for number in numbers:
        if (relation := g._topology.schema.relations[number])[0] != relation[2]:
            raise DGLError(
                f"{name} needs edges within one node type, not {g.canonical_etypes[number]}."
            )


def _changed(method: str) -> Any:
    def change(g: DGLGraph, *args: Any, **kwargs: Any) -> DGLGraph:
        new = g.clone()
        getattr(new, method)(*args, **kwargs)
        return new

    change.__name__ = change.__qualname__ = method
    change.__doc__ = f"A copy of the graph after `g.{method}`."
    return change


add_nodes, add_edges, remove_nodes, remove_edges = map(
    _changed, ("add_nodes", "add_edges", "remove_nodes", "remove_edges")
)


def add_self_loop(
    g: DGLGraph, edge_feat_names: Any = None, fill_data: Any = 1.0, etype: Any = None
) -> DGLGraph:
    """Appends a loop for each node. Its fields are a number, or a reducer's of the in-edges."""
    number = g.get_etype_id(etype)
    _within_one_type(g, [number], "add_self_loop")
    frame, nodes = g._edge_frames[number], g.nodes(g.canonical_etypes[number][0])
    if isinstance(fill_data, str) and fill_data not in ("sum", "mean", "max", "min"):
        raise DGLError(f"Unsupported aggregation: {fill_data}")
    data = {}
    for name in frame if edge_feat_names is None else edge_feat_names:
        rows = frame.tensor(name)
        if isinstance(fill_data, str):
            reducer = getattr(ops, f"copy_e_{fill_data}")
            with translated:
                data[name] = reducer(g._topology.relation(number), rows)
        elif fill_data is not None:
            data[name] = rows.new_full((len(nodes), *rows.shape[1:]), fill_data)
    new = add_edges(g, nodes, nodes, data, etype)
    new._members = _still_batched(g, new._topology)
    return new


def remove_self_loop(g: DGLGraph, etype: Any = None) -> DGLGraph:
    """Removes the edges from a node to itself."""
    number = g.get_etype_id(etype)
    _within_one_type(g, [number], "remove_self_loop")
    loops = torch.eq(*g._topology.ends(number)).nonzero().squeeze(1)
    return remove_edges(g, loops.to(g.idtype), etype)


def reversed_topology(old: Topology) -> Topology:
    if "reversed" not in old._known:
        relations = tuple(own[::-1] for own in old.schema.relations)
        schema = schema_of(old.schema.ntypes, relations, None)
        old._known["reversed"] = old.rebuilt([own[::-1] for own in old.all_ends()], None, schema)
    return old._known["reversed"]


def reverse(
    g: DGLGraph,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    *,
    share_ndata: bool | None = None,
    share_edata: bool | None = None,
) -> DGLGraph:
    """Every edge turned round, with its id."""
    if g.is_block:
        raise DGLError("Reversing a block graph is not supported.")
    nodes = _copies(g._node_frames, copy_ndata if share_ndata is None else share_ndata)
    edges = _copies(g._edge_frames, copy_edata if share_edata is None else share_edata)
    return make(reversed_topology(g._topology), nodes, edges)


def add_reverse_edges(
    g: DGLGraph,
    readonly: Any = None,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    ignore_bipartite: bool = False,
    exclude_self: bool = True,
) -> DGLGraph:
    """Appends the reverse of each edge, but with `exclude_self` not of a loop."""
    old, ends, former = g._topology, [], []
    if not ignore_bipartite:
        _within_one_type(g, range(len(old.sizes)), "add_reverse_edges")
    for (first, _, second), (src, dst) in zip(old.schema.relations, old.all_ends()):
        ids = torch.arange(len(src), device=src.device)
        more = ids[:0] if first != second else ids[src != dst] if exclude_self else ids
        ends.append((torch.cat([src, dst[more]]), torch.cat([dst, src[more]])))
        former.append(torch.cat([ids, more]))
    edges = [f.subframe(ids, EID) for f, ids in zip(g._edge_frames, former)] if copy_edata else None
    return make(old.rebuilt(ends), _copies(g._node_frames, copy_ndata), edges)


def to_bidirected(g: DGLGraph, copy_ndata: bool = False, readonly: Any = None) -> DGLGraph:
    """Both directions of each edge, once each, ordered by source and destination."""
    _within_one_type(g, range(len(g.etypes)), "to_bidirected")
    topology = transformed(g._topology, "to_bidirected")[0]
    return make(topology, _copies(g._node_frames, copy_ndata), None, _still_batched(g, topology))


def _merged(frame: Frame, places: Tensor, count: int, how: str) -> Frame:
    if how == "arbitrary":
        ids = torch.arange(len(places), device=places.device)
        return frame.subframe(ids.new_zeros(count).scatter_reduce(0, places, ids, "amax"), EID)
    if how not in ("sum", "mean"):
        raise DGLError(f"Aggregator {how} not recognized, cannot coalesce edge feature.")
    groups, reducer = grouping(places, count), getattr(ops, f"copy_u_{how}")
    return Frame(
        count,
        {
            name: reducer(groups, rows if rows.is_floating_point() else rows.double()).to(
                rows.dtype
            )
            for name, rows in frame.tensors().items()
        },
    )


def to_simple(
    g: DGLGraph,
    return_counts: str | None = "count",
    writeback_mapping: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    aggregator: str = "arbitrary",
) -> Any:
    """Merges repeated edges, ordered by source and destination."""
    if g.is_block:
        raise DGLError("Cannot convert a block graph to a simple graph.")
    structure, maps = _native.to_simple(context(CPU), g._topology.structure)
    new = make(g._topology.around(structure), _copies(g._node_frames, copy_ndata))
    maps = [own.to(g.device) for own in maps]
    for number, (places, count) in enumerate(zip(maps, new._topology.sizes)):
        if copy_edata:
            new._edge_frames[number] = _merged(g._edge_frames[number], places, count, aggregator)
        if return_counts is not None:
            new._edge_frames[number][return_counts] = places.bincount().to(g.idtype)
    if not writeback_mapping:
        return new
    typed = {name: own.to(g.idtype) for name, own in zip(g.canonical_etypes, maps)}
    return new, typed if len(typed) > 1 else typed.popitem()[1]


def to_simple_graph(g: DGLGraph) -> DGLGraph:
    """An older name of `to_simple`."""
    return to_simple(g)


def line_graph(g: DGLGraph, backtracking: bool = True, shared: bool = False) -> DGLGraph:
    """A node for each edge, and an edge from each to those that start where it ends."""
    if not g.is_homogeneous:
        raise DGLError("Only a homogeneous graph has a line graph.")
    old, (src, dst) = g._topology, g._topology.ends(0)
    second, first = old.incident(0, 0, dst)
    kept = first != second if backtracking else (first != second) & (src[first] != dst[second])
    topology = old.rebuilt([(first[kept], second[kept])], old.sizes, HOMOGENEOUS)
    return make(topology, [Frame(old.sizes[0], g._edge_frames[0].tensors())] if shared else None)


def reorder_graph(
    g: DGLGraph,
    node_permute_algo: str | None = None,
    edge_permute_algo: str = "src",
    store_ids: bool = True,
    permute_config: Any = None,
) -> DGLGraph:
    """Renumbers the nodes by `"rcmk"` or `"custom"`, and the edges by an end or by `"custom"`."""
    if not g.is_homogeneous:
        raise DGLError("Only homogeneous graphs are supported.")
    if node_permute_algo not in (None, "rcmk", "custom"):
        raise DGLError(f'Expect node_permute_algo "rcmk" or "custom", not "{node_permute_algo}".')
    if edge_permute_algo not in ("src", "dst", "custom"):
        raise DGLError(
            f'Expect edge_permute_algo "src", "dst" or "custom", not "{edge_permute_algo}".'
        )

    def given(key: str, count: int) -> Tensor:
        order = torch.as_tensor((permute_config or {}).get(key, ()), device=g.device).long()
        if not torch.equal(order.sort().values, torch.arange(count, device=g.device)):
            raise DGLError(f'permute_config["{key}"] must list each of {count} IDs once.')
        return order

    old, count = g._topology, g.num_nodes()
    nodes, edges = old.arange(count).long(), old.arange(g.num_edges()).long()
    if node_permute_algo == "rcmk":
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        nodes = nodes.new_tensor(reverse_cuthill_mckee(g.adj_external(scipy_fmt="csr")).copy())
    elif node_permute_algo == "custom":
        nodes = given("nodes_perm", count)
    if node_permute_algo is not None:
        edges = old.incident(0, 0, nodes)[0]
    src, dst = (renumbered(own, nodes, count) for own in old.ends(0))
    if edge_permute_algo == "custom":
        edges = given("edges_perm", len(edges))
    else:
        edges = edges[(src if edge_permute_algo == "src" else dst)[edges].argsort(stable=True)]
    field = NID if store_ids else None
    frames = (
        followed(g, g._node_frames, [nodes], field),
        followed(g, g._edge_frames, [edges], field),
    )
    return make(old.rebuilt([(src[edges], dst[edges])]), *frames)


def norm_by_dst(g: DGLGraph, etype: Any = None) -> Tensor:
    """For each edge, one over its destination's in-degree."""
    number = g.get_etype_id(etype)
    return 1 / g._topology.degrees(number, 1)[g._topology.ends(number)[1]].float()


def _cast(name: str, dtype: torch.dtype) -> Any:
    def cast(g: DGLGraph) -> DGLGraph:
        new = g.local_var()
        for frame in (*new._node_frames, *new._edge_frames):
            frame.update(
                {k: x.to(dtype) for k, x in frame.tensors().items() if x.is_floating_point()}
            )
        return new

    cast.__name__ = cast.__qualname__ = name
    cast.__doc__ = f"The graph with its floating-point fields in `{dtype}`."
    return cast


to_half, to_bfloat16 = _cast("to_half", torch.float16), _cast("to_bfloat16", torch.bfloat16)
to_float, to_double = _cast("to_float", torch.float32), _cast("to_double", torch.float64)
