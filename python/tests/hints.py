"""Mypy must refuse each marked line: CI runs it with `--warn-unused-ignores`. It is never run."""

from torch import Tensor

import fusegraph
from fusegraph import nn, ops


def calls(graph: fusegraph.Graph, x: Tensor) -> None:
    ops.copy_u_sum(graph, x)
    ops.copy_u_sum("graph", x)  # type: ignore[arg-type]
    ops.attend("graph", ops.u(x), ops.u(x))  # type: ignore[arg-type]
    ops.update_all(graph, x, "sum")  # type: ignore[arg-type]
    ops.update_all(graph, ops.u(x)[:, 0].sum(-1), "total")  # type: ignore[arg-type]
    nn.GATConv(1, 1, 1).forward("graph", x)  # type: ignore[arg-type]
    fusegraph.sum_nodes("graph", x)  # type: ignore[arg-type]
    fusegraph.from_dgl("graph")  # type: ignore[arg-type]
