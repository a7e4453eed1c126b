"""Makes graphs from edge lists, from other graphs and from other libraries."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from . import _native
from ._bridge import CPU
from ._compiling import uses_operators
from ._features import join
from ._graph import Graph, TracedGraph, Triple, build_structure, from_edges

Ids = Any
"""A tensor, array or list of integers."""


class DGLGraphLike(Protocol):
    """What tells a type checker a `DGLGraph`, whether or not DGL is installed."""

    @property
    def canonical_etypes(self) -> Any: ...
    def local_scope(self) -> Any: ...


GraphLike = Graph | DGLGraphLike
_HOMOGENEOUS = ("_N", "_E", "_N")
_converted: WeakKeyDictionary[Any, tuple[object, Graph]] = WeakKeyDictionary()


def _ids(values: Ids) -> Tensor:
    if not isinstance(values, Tensor) and min(getattr(values, "strides", None) or [0]) < 0:
        values = values.copy()  # PyTorch cannot view a reversed array.
    on_gpu = isinstance(values, Tensor) and values.is_cuda
    ids = values if on_gpu else torch.as_tensor(values, device=CPU)
    if ids.dim() != 1:
        raise ValueError(f"node ids must be a vector, not of shape {list(ids.shape)}")
    if ids.dtype in (torch.int64, torch.int32):
        return ids
    if len(ids) and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
        raise TypeError(f"node ids must be integers, not {ids.dtype}")
    return ids.long()


def graph(data: tuple[Ids, Ids], *, num_nodes: int | None = None) -> Graph:
    """A graph whose edge `i` is `src[i] -> dst[i]`, for `data = (src, dst)`.

    Repeated edges are kept. By default, the largest id is the last node. Edges that are on a GPU
    stay there; give `num_nodes` with them, since finding the largest id waits for that GPU.
    """
    return heterograph({_HOMOGENEOUS: data}, None if num_nodes is None else {"_N": num_nodes})


def heterograph(
    data_dict: Mapping[Triple, tuple[Ids, Ids]], num_nodes_dict: Mapping[str, int] | None = None
) -> Graph:
    """A graph from `(src, dst)` for each (source type, name, destination type).

    As in DGL, node types and relations are sorted by name.
    """
    given = dict(num_nodes_dict or {})
    for ntype, count in given.items():
        if count < 0:
            raise ValueError(f"node type {ntype!r} cannot have {count} nodes")
    counts, edges = dict(given), {}
    for name, pair in data_dict.items():
        if not isinstance(name, tuple) or len(name) != 3:
            raise TypeError(f"a relation is (source type, name, destination type), not {name!r}")
        if len(pair) != 2:
            raise ValueError(f"the edges of {name} must be a pair (src, dst)")
        edges[name] = (_ids(pair[0]), _ids(pair[1]))
        for ntype, ids in zip((name[0], name[2]), edges[name], strict=True):
            if ntype not in given:
                counts[ntype] = max(counts.get(ntype, 0), int(ids.max()) + 1 if len(ids) else 0)
    nodes = {ntype: counts[ntype] for ntype in sorted(counts)}
    return from_edges(nodes, {name: edges[name] for name in sorted(edges)})


def check_edge_index(edge_index: Tensor) -> None:
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"edge_index must be a torch.Tensor, not {type(edge_index).__name__}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, edges], not {list(edge_index.shape)}")


def traced_index(
    ends: Tensor, counts: int | tuple[int, int], recipe: str = "index", loops: int | None = None
) -> Graph:
    """The tensor itself is the source, so what is prepared from it lasts between steps."""
    size, rest = (ends.shape[1], []) if loops is None else (-1, [loops])
    if isinstance(counts, tuple | list):
        nodes = {"_U": counts[0], "_V": counts[1]}
        return TracedGraph((ends, recipe, [*counts, *rest]), nodes, {("_U", "_E", "_V"): size})
    return TracedGraph(
        (ends, recipe, [counts, counts, *rest]), {"_N": counts}, {_HOMOGENEOUS: size}
    )


def from_edge_index(edge_index: Tensor, num_nodes: int | tuple[int, int] | None = None) -> Graph:
    """A graph from PyG's `[2, num_edges]` tensor. A pair of counts makes it bipartite."""
    check_edge_index(edge_index)
    if uses_operators() and num_nodes is not None:
        return traced_index(edge_index, num_nodes)
    src, dst = edge_index.unbind()
    if isinstance(num_nodes, Sequence):
        num_src, num_dst = num_nodes
        return heterograph({("_U", "_E", "_V"): (src, dst)}, {"_U": num_src, "_V": num_dst})
    return graph((src, dst), num_nodes=num_nodes)


def from_dgl(g: DGLGraphLike) -> Graph:
    """A `DGLGraph`'s edges, batch sizes and features. The features are shared, not copied.

    Node type `T` of a block becomes `T_src` and `T_dst`.
    """
    return _with_features(_dgl_structure(g), g)


def _with_features(converted: Graph, g: Any) -> Graph:
    views = [g.nodes[ntype] for ntype in g.ntypes] if not g.is_block else []
    if g.is_block:
        views += [g.srcnodes[ntype] for ntype in g.srctypes]
        views += [g.dstnodes[ntype] for ntype in g.dsttypes]
    views += [g.edges[name] for name in g.canonical_etypes]
    return converted._fill([dict(view.data) for view in views])


def _dgl_structure(g: Any) -> Graph:
    if not any(kind.__name__ == "DGLGraph" for kind in type(g).__mro__):
        raise TypeError(f"expected a fusegraph.Graph or a DGLGraph, not {type(g).__name__}")
    src, dst = ("_src", "_dst") if g.is_block else ("", "")
    if g.is_block:
        counts = {ntype + src: g.num_src_nodes(ntype) for ntype in g.srctypes}
        counts |= {ntype + dst: g.num_dst_nodes(ntype) for ntype in g.dsttypes}
    else:
        counts = {ntype: g.num_nodes(ntype) for ntype in g.ntypes}
    edges = {}
    for name in g.canonical_etypes:
        ends = g.edges(etype=name)
        edges[name[0] + src, name[1], name[2] + dst] = (_ids(ends[0]), _ids(ends[1]))
    members = None
    if not g.is_block and g.batch_size > 1:
        members = [g.batch_num_nodes(ntype).tolist() for ntype in g.ntypes]
    return Graph(build_structure(counts, edges, members), g.is_block)


def as_graph(g: Any) -> Graph:
    """`g`, or the structure of a `DGLGraph`, which is converted once."""
    if isinstance(g, Graph):
        return g
    if (own := getattr(g, "_fusegraph", None)) is not None:
        return own()
    # DGL replaces this index whenever nodes or edges are added or removed.
    index = getattr(g, "_graph", None)
    known = None if index is None else _converted.get(g)
    if known is None or known[0] is not index:
        known = _converted[g] = (index, _dgl_structure(g))
    return known[1]


def batch(graphs: Sequence[Graph]) -> Graph:
    """The disjoint union of graphs with the same types and feature names."""
    for member in graphs:
        if not isinstance(member, Graph):
            raise TypeError(f"batch takes fusegraph.Graph, not {type(member).__name__}")
        if member.is_block:
            raise ValueError("blocks cannot be batched")
    union = Graph(_native.Structure.batch([member._own_structure() for member in graphs]))
    columns = zip(*[member._tables() for member in graphs], strict=True)
    return union._fill([join(tables) for tables in columns])
