"""Layers in which an edge's features shift, gate or multiply those of its source."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._convert import GraphLike, as_graph
from .._graph import Graph
from ..ops import Expr, e, u, update_all, update_many, v
from ._inputs import Activation, Features, biased, ends


class GINEConv(nn.Module):
    """GIN with edge features (Hu et al.): `apply_func((1 + eps) h + sum of relu(h_u + e))`."""

    eps: Tensor

    def __init__(
        self, apply_func: Activation | None = None, init_eps: float = 0, learn_eps: bool = False
    ) -> None:
        super().__init__()
        self.apply_func = apply_func
        eps = torch.tensor([float(init_eps)])
        if learn_eps:
            self.eps = nn.Parameter(eps)
        else:
            self.register_buffer("eps", eps)

    def forward(self, graph: GraphLike, node_feat: Features, edge_feat: Tensor) -> Tensor:
        graph = as_graph(graph)
        src, dst = ends(graph, node_feat)
        out = update_all(graph, (u(src) + e(edge_feat)).relu(), "sum") + (1 + self.eps) * dst
        return out if self.apply_func is None else self.apply_func(out)


class GatedGCNConv(nn.Module):
    """The residual gated convolution (Bresson and Laurent). Gives new node and edge features.

    As in DGL, `residual` holds only where the three widths are equal.
    """

    def __init__(
        self,
        input_feats: int,
        edge_feats: int,
        output_feats: int,
        dropout: float = 0,
        batch_norm: bool = True,
        residual: bool = True,
        activation: Activation | None = F.relu,
    ) -> None:
        super().__init__()
        self.A, self.B, self.D, self.E = (nn.Linear(input_feats, output_feats) for _ in range(4))
        self.C = nn.Linear(edge_feats, output_feats)
        self.bn_node, self.bn_edge = nn.BatchNorm1d(output_feats), nn.BatchNorm1d(output_feats)
        self.dropout, self.batch_norm, self.activation = nn.Dropout(dropout), batch_norm, activation
        self.residual = residual and input_feats == edge_feats == output_feats

    def forward(self, graph: GraphLike, feat: Features, edge_feat: Tensor) -> tuple[Tensor, Tensor]:
        graph = as_graph(graph)
        src, dst = ends(graph, feat)
        state = u(self.D(src)) + v(self.E(dst)) + self.C(e(edge_feat))
        gate = state.sigmoid()
        total, gates, edges = update_many(
            graph, [(gate * u(self.B(src)), "sum"), (gate, "sum"), (state, None)]
        )
        nodes = self.A(dst) + total / (gates + 1e-6)
        return self._finish(nodes, dst, self.bn_node), self._finish(edges, edge_feat, self.bn_edge)

    def _finish(self, new: Tensor, old: Tensor, norm: nn.Module) -> Tensor:
        if self.batch_norm:
            new = norm(new)
        if self.activation is not None:
            new = self.activation(new)
        return self.dropout(old + new if self.residual else new)


class NNConv(nn.Module):
    """Multiplies each source by a matrix that `edge_func` makes of the edge (Gilmer et al.).

    `edge_func` is called on an expression, so the matrices are not stored. As in DGL, `"max"` is
    taken of each term of the product, before the terms are summed.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        edge_func: Callable[[Expr], Expr],
        aggregator_type: Literal["sum", "mean", "max"] = "mean",
        residual: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if aggregator_type not in ("sum", "mean", "max"):
            raise ValueError(
                f"aggregator_type must be 'sum', 'mean' or 'max', not {aggregator_type!r}"
            )
        in_src, in_dst = in_feats if isinstance(in_feats, tuple) else (in_feats, in_feats)
        self._matrix, self._reduce = (in_src, out_feats), aggregator_type
        self.edge_func = edge_func
        self.res_fc: nn.Module | None = None
        if residual:
            same = in_dst == out_feats
            self.res_fc = nn.Identity() if same else nn.Linear(in_dst, out_feats, bias=False)
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the residual's weight as DGL does, and zeroes the bias. Leaves `edge_func`."""
        if isinstance(self.res_fc, nn.Linear):
            nn.init.xavier_normal_(self.res_fc.weight, gain=nn.init.calculate_gain("relu"))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _on_edges(self, graph: Graph, efeat: Tensor) -> Expr:
        return self.edge_func(e(efeat))

    def forward(self, graph: GraphLike, feat: Features, efeat: Tensor) -> Tensor:
        graph = as_graph(graph)
        src, dst = ends(graph, feat)
        matrix = self._on_edges(graph, efeat).reshape(*self._matrix)
        if self._reduce == "max":
            out = update_all(graph, u(src).reshape(self._matrix[0], 1) * matrix, "max").sum(1)
        else:
            out = update_all(graph, u(src).matmul_each(matrix), self._reduce)
        if self.res_fc is not None:
            out = out + self.res_fc(dst)
        return out if self.bias is None else biased(out, self.bias)
