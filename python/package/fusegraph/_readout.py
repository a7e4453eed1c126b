"""Reductions over each member of a batch."""

from typing import Literal

import torch
from torch import Tensor

from . import ops
from ._compiling import uses_operators
from ._convert import GraphLike, as_graph
from ._graph import EdgeType, Graph, Table, grouping

Reduce = Literal["sum", "mean", "max", "min", "std"]
Feature = str | Tensor


def _rows(table: Table, feat: Feature, weight: Feature | None = None) -> Tensor:
    rows = table[feat] if isinstance(feat, str) else feat
    return rows if weight is None else rows * _rows(table, weight)


def _edge_groups(graph: Graph, etype: EdgeType | None) -> Graph:
    """A member's edges need not be consecutive, as after `add_self_loop`."""
    name = graph._etype(etype)
    if uses_operators():
        members = graph._membership(name[2]).edges()[1]
        return grouping(members[graph.edges(etype=name)[1]], graph.batch_size)
    if name not in graph._memberships:
        members = torch.repeat_interleave(graph.batch_num_nodes(name[2]))
        graph._memberships[name] = grouping(members[graph.edges(etype=name)[1]], graph.batch_size)
    return graph._memberships[name]


def readout_nodes(
    graph: GraphLike,
    feat: Feature,
    weight: Feature | None = None,
    *,
    op: Reduce = "sum",
    ntype: str | None = None,
) -> Tensor:
    """Combines the rows of each member's nodes: `[batch_size, ...]`. An empty member gives zeros.

    `feat`, and the `weight` that multiplies it, are tensors or the names of features.
    """
    own = as_graph(graph)
    rows = _rows(own.node_data(ntype), feat, weight)
    return ops.update_all(own._membership(ntype), ops.u(rows), op)


def readout_edges(
    graph: GraphLike,
    feat: Feature,
    weight: Feature | None = None,
    *,
    op: Reduce = "sum",
    etype: EdgeType | None = None,
) -> Tensor:
    """Combines the rows of each member's edges, like `readout_nodes`."""
    own = as_graph(graph)
    rows = _rows(own.edge_data(etype), feat, weight)
    return ops.update_all(_edge_groups(own, etype), ops.u(rows), op)


def sum_nodes(
    graph: GraphLike, feat: Feature, weight: Feature | None = None, *, ntype: str | None = None
) -> Tensor:
    """`readout_nodes` by the sum."""
    return readout_nodes(graph, feat, weight, op="sum", ntype=ntype)


def mean_nodes(
    graph: GraphLike, feat: Feature, weight: Feature | None = None, *, ntype: str | None = None
) -> Tensor:
    """`readout_nodes` by the mean."""
    return readout_nodes(graph, feat, weight, op="mean", ntype=ntype)


def max_nodes(
    graph: GraphLike, feat: Feature, weight: Feature | None = None, *, ntype: str | None = None
) -> Tensor:
    """`readout_nodes` by the maximum."""
    return readout_nodes(graph, feat, weight, op="max", ntype=ntype)


def softmax_nodes(graph: GraphLike, feat: Feature, *, ntype: str | None = None) -> Tensor:
    """The softmax over each member's nodes, for each element of a row apart."""
    own = as_graph(graph)
    return ops.edge_softmax(own._membership(ntype), _rows(own.node_data(ntype), feat))


def softmax_edges(graph: GraphLike, feat: Feature, *, etype: EdgeType | None = None) -> Tensor:
    """The softmax over each member's edges."""
    own = as_graph(graph)
    return ops.edge_softmax(_edge_groups(own, etype), _rows(own.edge_data(etype), feat))


def broadcast_nodes(graph: GraphLike, graph_feat: Tensor, *, ntype: str | None = None) -> Tensor:
    """Gives each node the row of its member, from `[batch_size, ...]`."""
    return ops.copy_v(as_graph(graph)._membership(ntype), graph_feat)


def broadcast_edges(
    graph: GraphLike, graph_feat: Tensor, *, etype: EdgeType | None = None
) -> Tensor:
    """Gives each edge the row of its member."""
    return ops.copy_v(_edge_groups(as_graph(graph), etype), graph_feat)
