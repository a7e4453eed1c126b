"""Reductions over each member of a batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._graph import Graph
from .._trace.standin import real
from ._errors import DGLError, dgl_warning, translated
from ._graph import DGLGraph


def groups(graph: DGLGraph, of_edges: bool = False, kind: Any = None) -> Graph:
    """The graph with an edge from each node of a type, or edge of a relation, to its member."""
    number = graph.get_etype_id(kind) if of_edges else graph.get_ntype_id(kind)
    return graph._batch().groups(graph._topology, of_edges, number)


def _rows(graph: DGLGraph, of_edges: bool, kind: Any, name: Any) -> Tensor:
    if of_edges:
        return graph._edge_frames[graph.get_etype_id(kind)].tensor(name)
    return graph._node_frames[graph.get_ntype_id(kind)].tensor(name)


def pooled(members: Graph, rows: Tensor, op: str, weights: Tensor | None = None) -> Tensor:
    if op not in ("sum", "mean", "max", "min"):
        raise DGLError(f'Expect op to be "sum", "mean", "max" or "min", but got {op!r}.')
    rows = real(rows) if weights is None else rows * weights
    with translated:
        return getattr(ops, f"copy_u_{op}")(members, rows)


def _readout(graph: DGLGraph, of_edges: bool, kind: Any, feat: Any, weight: Any, op: str) -> Tensor:
    weights = None if weight is None else _rows(graph, of_edges, kind, weight)
    return pooled(groups(graph, of_edges, kind), _rows(graph, of_edges, kind, feat), op, weights)


def readout_nodes(
    graph: DGLGraph, feat: Any, weight: Any = None, *, op: str = "sum", ntype: str | None = None
) -> Tensor:
    """A row for each member from the field `feat`, times the field `weight`."""
    return _readout(graph, False, ntype, feat, weight, op)


def readout_edges(
    graph: DGLGraph, feat: Any, weight: Any = None, *, op: str = "sum", etype: Any = None
) -> Tensor:
    """Like `readout_nodes`."""
    return _readout(graph, True, etype, feat, weight, op)


def _by(op: str, readout: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fixed(graph: DGLGraph, feat: Any, weight: Any = None, **kind: Any) -> Tensor:
        return readout(graph, feat, weight, op=op, **kind)

    fixed.__name__ = fixed.__qualname__ = readout.__name__.replace("readout", op)
    fixed.__doc__ = f"`{readout.__name__}` by the {op}."
    return fixed


sum_nodes, mean_nodes, max_nodes = (_by(op, readout_nodes) for op in ("sum", "mean", "max"))
sum_edges, mean_edges, max_edges = (_by(op, readout_edges) for op in ("sum", "mean", "max"))


def _softmax(graph: DGLGraph, of_edges: bool, kind: Any, feat: Any) -> Tensor:
    members, rows = groups(graph, of_edges, kind), _rows(graph, of_edges, kind, feat)
    with translated:
        weights = ops.edge_softmax(members, rows)
    # Backward reads the weights, and in DGL the caller may change these in place.
    return weights.clone()


def softmax_nodes(graph: DGLGraph, feat: Any, *, ntype: str | None = None) -> Tensor:
    """The softmax of a field over each member's nodes."""
    return _softmax(graph, False, ntype, feat)


def softmax_edges(graph: DGLGraph, feat: Any, *, etype: Any = None) -> Tensor:
    """The softmax of a field over each member's edges."""
    return _softmax(graph, True, etype, feat)


def _broadcast(graph: DGLGraph, of_edges: bool, kind: Any, rows: Tensor) -> Tensor:
    if graph.batch_size == 1 != len(rows):
        dgl_warning("For a single graph, use a tensor of shape (1, *) for graph_feat.")
        rows = rows.unsqueeze(0)
    with translated:
        return ops.copy_v(groups(graph, of_edges, kind), rows)


def broadcast_nodes(graph: DGLGraph, graph_feat: Tensor, *, ntype: str | None = None) -> Tensor:
    """Gives each node the row of its member."""
    return _broadcast(graph, False, ntype, graph_feat)


def broadcast_edges(graph: DGLGraph, graph_feat: Tensor, *, etype: Any = None) -> Tensor:
    """Gives each edge the row of its member."""
    return _broadcast(graph, True, etype, graph_feat)


def top_rows(
    members: Graph, rows: Tensor, k: int, descending: bool, sortby: int | None
) -> tuple[Tensor, Tensor]:
    """`[members, k, width]`, with zeros past a member's end, and the positions within members."""
    if rows.dim() != 2:
        raise DGLError(f"Only a field of two axes can be sorted, not shape {list(rows.shape)}.")
    counts, owners = members.in_degrees(), members.edges()[1]
    order = owners.argsort(stable=True)
    places = torch.empty_like(order)
    places[order] = (
        torch.arange(len(order), device="cpu") - (counts.cumsum(0) - counts)[owners[order]]
    )
    shape, last = (len(counts), max(int(counts.max()), k), rows.shape[1]), -1 if descending else 1
    where = (owners.to(rows.device), places.to(rows.device))
    keys = rows.new_full(shape, last * torch.inf).index_put(where, rows.detach())
    keys = keys if sortby is None else keys[..., sortby]
    top = keys.argsort(dim=1, descending=descending, stable=True)[:, :k]
    index = top if sortby is None else top[..., None].expand(-1, -1, shape[2])
    return rows.new_zeros(shape).index_put(where, rows).gather(1, index), top


def topk_nodes(
    graph: DGLGraph,
    feat: Any,
    k: int,
    *,
    descending: bool = True,
    sortby: int | None = None,
    ntype: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Each member's `k` first rows by the column `sortby`, or each column's `k` first values."""
    rows = _rows(graph, False, ntype, feat)
    return top_rows(groups(graph, False, ntype), rows, k, descending, sortby)


def topk_edges(
    graph: DGLGraph,
    feat: Any,
    k: int,
    *,
    descending: bool = True,
    sortby: int | None = None,
    etype: Any = None,
) -> tuple[Tensor, Tensor]:
    """Like `topk_nodes`."""
    rows = _rows(graph, True, etype, feat)
    return top_rows(groups(graph, True, etype), rows, k, descending, sortby)
