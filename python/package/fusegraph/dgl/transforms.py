"""DGL's transforms as objects, which data sets take."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import ops
from .._trace.standin import real
from . import _algebra, _transforms
from ._convert import heterograph
from ._frame import Frame
from ._graph import DGLGraph

__all__ = [
    "AddMetaPaths",
    "AddReverse",
    "AddSelfLoop",
    "BaseTransform",
    "Compose",
    "DropEdge",
    "DropNode",
    "FeatMask",
    "GCNNorm",
    "KHopGraph",
    "LineGraph",
    "RemoveSelfLoop",
    "RowFeatNormalizer",
    "ToSimple",
]


class BaseTransform:
    """A function from a graph to a graph."""

    def __call__(self, g: DGLGraph) -> DGLGraph:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Compose(BaseTransform):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Any]) -> None:
        self.transforms = transforms

    def __call__(self, g: DGLGraph) -> DGLGraph:
        for transform in self.transforms:
            g = transform(g)
        return g


def _within_types(g: DGLGraph) -> list[Any]:
    return [name for name in g.canonical_etypes if name[0] == name[2]]


def _with_relations(g: DGLGraph, added: Mapping[Any, Any], keeps: bool = True) -> DGLGraph:
    """`added` has the ends and the fields of each new relation."""
    kept = {r: (g.edges(etype=r), g.edges[r].data) for r in g.canonical_etypes if keeps}
    both, counts = kept | dict(added), {ntype: g.num_nodes(ntype) for ntype in g.ntypes}
    new = heterograph({name: own[0] for name, own in both.items()}, counts, g.idtype, g.device)
    for ntype in g.ntypes:
        new.nodes[ntype].data.update(g.nodes[ntype].data)
    for name, (_, fields) in both.items():
        new.edges[name].data.update(fields)
    return new


class RemoveSelfLoop(BaseTransform):
    """In every relation within one node type."""

    def __call__(self, g: DGLGraph) -> DGLGraph:
        for name in _within_types(g):
            g = _transforms.remove_self_loop(g, name)
        return g


class AddSelfLoop(BaseTransform):
    """In every relation within one node type, and with `new_etypes` as a relation `self`."""

    def __init__(
        self,
        allow_duplicate: bool = False,
        new_etypes: bool = False,
        edge_feat_names: Any = None,
        fill_data: Any = 1.0,
    ) -> None:
        self.allow_duplicate, self.new_etypes = allow_duplicate, new_etypes
        self.edge_feat_names, self.fill_data = edge_feat_names, fill_data

    def __call__(self, g: DGLGraph) -> DGLGraph:
        g = g if self.allow_duplicate else RemoveSelfLoop()(g)
        for name in _within_types(g):
            g = _transforms.add_self_loop(g, self.edge_feat_names, self.fill_data, name)
        if not self.new_etypes:
            return g
        return _with_relations(g, {(t, "self", t): ((g.nodes(t),) * 2, {}) for t in g.ntypes})


class AddReverse(BaseTransform):
    """Adds each edge's reverse: to its own relation within one node type, unless `sym_new_etype`,
    and otherwise to a relation whose name starts with `rev_`."""

    def __init__(self, copy_edata: bool = False, sym_new_etype: bool = False) -> None:
        self.copy_edata, self.sym_new_etype = copy_edata, sym_new_etype

    def __call__(self, g: DGLGraph) -> DGLGraph:
        added: dict[Any, Any] = {}
        for name in g.canonical_etypes:
            (src, dst), fields = g.edges(etype=name), real(dict(g.edges[name].data))
            if name[0] != name[2] or self.sym_new_etype:
                turned = (name[2], f"rev_{name[1]}", name[0])
                added[turned] = (dst, src), fields if self.copy_edata else {}
                continue
            both = {
                key: torch.cat([rows, rows if self.copy_edata else torch.zeros_like(rows)])
                for key, rows in fields.items()
            }
            added[name] = (torch.cat([src, dst]), torch.cat([dst, src])), both
        return _with_relations(g, added)


class AddMetaPaths(BaseTransform):
    """A relation for each named list of relations, between the ends of its paths."""

    def __init__(self, metapaths: Mapping[str, Any], keep_orig_edges: bool = True) -> None:
        self.metapaths, self.keep_orig_edges = metapaths, keep_orig_edges

    def __call__(self, g: DGLGraph) -> DGLGraph:
        added: dict[Any, Any] = {}
        for name, path in self.metapaths.items():
            own = _algebra.metapath_reachable_graph(g, path)
            src, _, dst = own.canonical_etypes[0]
            added[src, name, dst] = own.edges(), {}
        return _with_relations(g, added, self.keep_orig_edges)


class ToSimple(BaseTransform):
    """`to_simple`, which keeps the edges' fields."""

    def __init__(self, return_counts: str = "count", aggregator: str = "arbitrary") -> None:
        self.return_counts, self.aggregator = return_counts, aggregator

    def __call__(self, g: DGLGraph) -> DGLGraph:
        return _transforms.to_simple(g, self.return_counts, False, True, True, self.aggregator)


class LineGraph(BaseTransform):
    """`line_graph`, whose nodes have the edges' fields."""

    def __init__(self, backtracking: bool = True) -> None:
        self.backtracking = backtracking

    def __call__(self, g: DGLGraph) -> DGLGraph:
        return _transforms.line_graph(g, self.backtracking, shared=True)


class KHopGraph(BaseTransform):
    """`khop_graph`."""

    def __init__(self, k: int) -> None:
        self.k = k

    def __call__(self, g: DGLGraph) -> DGLGraph:
        return _algebra.khop_graph(g, self.k)


class GCNNorm(BaseTransform):
    """Sets each edge's weight, by default 1, over the root of both ends' incoming totals."""

    def __init__(self, eweight_name: str = "w") -> None:
        self.eweight_name = eweight_name

    def __call__(self, g: DGLGraph) -> DGLGraph:
        for name in _within_types(g):
            fields, (src, dst) = g.edges[name].data, g.edges(etype=name)
            weights = real(fields.get(self.eweight_name, torch.ones(len(src), device=g.device)))
            totals = ops.copy_e_sum(g._topology.relation(g.get_etype_id(name)), weights)
            scale = totals.rsqrt().nan_to_num(posinf=0)
            fields[self.eweight_name] = scale[src] * weights * scale[dst]
        return g


class DropEdge(BaseTransform):
    """Removes each edge with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def _dropped(self, g: DGLGraph, count: int) -> torch.Tensor:
        return (torch.rand(count) < self.p).nonzero().squeeze(1).to(g.device, g.idtype)

    def __call__(self, g: DGLGraph) -> DGLGraph:
        g = g.clone()
        for name in g.canonical_etypes:
            g.remove_edges(self._dropped(g, g.num_edges(name)), name)
        return g


class DropNode(DropEdge):
    """Removes each node with probability `p`."""

    def __call__(self, g: DGLGraph) -> DGLGraph:
        g = g.clone()
        for ntype in g.ntypes:
            g.remove_nodes(self._dropped(g, g.num_nodes(ntype)), ntype)
        return g


class _OnFields(BaseTransform):
    def __init__(self, node_feat_names: Any, edge_feat_names: Any) -> None:
        self.node_feat_names, self.edge_feat_names = node_feat_names or [], edge_feat_names or []

    def _change(self, rows: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def __call__(self, g: DGLGraph) -> DGLGraph:
        named: list[tuple[list[Frame], Any]] = [(g._node_frames, self.node_feat_names)]
        for frames, names in (*named, (g._edge_frames, self.edge_feat_names)):
            for frame in frames:
                frame.update({k: self._change(frame.tensor(k)) for k in names if k in frame})
        return g


class RowFeatNormalizer(_OnFields):
    """Divides each row of those fields by its sum, if that is above 1."""

    def __init__(
        self, subtract_min: bool = False, node_feat_names: Any = None, edge_feat_names: Any = None
    ) -> None:
        super().__init__(node_feat_names, edge_feat_names)
        self.subtract_min = subtract_min

    def _change(self, rows: torch.Tensor) -> torch.Tensor:
        rows = rows - rows.min() if self.subtract_min else rows
        return rows / rows.sum(-1, keepdim=True).clamp(min=1)


class FeatMask(_OnFields):
    """Zeroes each column of those fields with probability `p`."""

    def __init__(
        self, p: float = 0.5, node_feat_names: Any = None, edge_feat_names: Any = None
    ) -> None:
        super().__init__(node_feat_names, edge_feat_names)
        self.p = p

    def _change(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.masked_fill((torch.rand(rows.shape[-1]) < self.p).to(rows.device), 0)
