"""Convolutions that spread features over the normalised adjacency matrix."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..._convert import as_graph
from ..._graph import Graph
from ...nn._convolutions import normalised, require_one_of, summed
from ...nn._inputs import Activation, DegreeChecked, degrees
from .._errors import dgl_warning, translated
from .._graph import DGLGraph
from .._readout import broadcast_nodes
from ._shared import as_in_dgl


def _spreading(
    graph: Graph, like: Tensor, edge_weight: Tensor | None
) -> Callable[[Tensor], Tensor]:
    """One step over the matrix, divided by the roots of the in-degrees or the weights' totals."""
    if edge_weight is not None:
        with translated:
            weights = normalised(graph, edge_weight)
        return lambda rows: summed(graph, rows, weights)
    scale = degrees(graph, like).clamp(min=1).rsqrt()
    return lambda rows: summed(graph, rows * scale, None) * scale


def _finished(rows: Tensor, activation: Activation | None) -> Tensor:
    return rows if activation is None else activation(rows)


@as_in_dgl
class EdgeWeightNorm(nn.Module):
    """Divides each edge's weight by its destination's total, or by the root of both ends'."""

    def __init__(self, norm: str = "both", eps: float = 0.0) -> None:
        super().__init__()
        require_one_of("norm", norm, "both", "right", "none")
        self._norm, self._eps = norm, eps

    def forward(self, graph: DGLGraph, edge_weight: Tensor) -> Tensor:
        with translated:
            return normalised(as_graph(graph), edge_weight, self._norm, self._eps)


@as_in_dgl
class TAGConv(nn.Module):
    """A linear layer on the features after 0 to `k` steps (Du et al.)."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 2,
        bias: bool = True,
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        self._in_feats, self._out_feats, self._k = in_feats, out_feats, k
        self._activation, self.lin = activation, nn.Linear(in_feats * (k + 1), out_feats, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_normal_(self.lin.weight, nn.init.calculate_gain("relu"))

    def forward(self, graph: DGLGraph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        step, hops = _spreading(as_graph(graph), feat, edge_weight), [feat]
        for _ in range(self._k):
            hops.append(step(hops[-1]))
        return _finished(self.lin(torch.cat(hops, -1)), self._activation)


@as_in_dgl
class SGConv(DegreeChecked):
    """A linear layer after `k` steps (Wu et al.). `cached` keeps the first call's steps."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Activation | None = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.fc, self._k, self.norm = nn.Linear(in_feats, out_feats, bias), k, norm
        self._cached = cached
        self._cached_h: Tensor | None = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            nn.init.zeros_(self.fc.bias)

    def forward(self, graph: DGLGraph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        own = self._checked(graph)
        if self._cached_h is not None:
            return self.fc(self._cached_h)
        step = _spreading(own, feat, edge_weight)
        for _ in range(self._k):
            feat = step(feat)
        feat = _finished(feat, self.norm)
        self._cached_h = feat if self._cached else None
        return self.fc(feat)


@as_in_dgl
class GCN2Conv(DegreeChecked):
    """GCNII (Chen et al.), which mixes in the first layer's features and the identity."""

    def __init__(
        self,
        in_feats: int,
        layer: int,
        alpha: float = 0.1,
        lambda_: float = 1,
        project_initial_features: bool = True,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        activation: Activation | None = None,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.alpha, self.beta, self._activation = alpha, math.log(lambda_ / layer + 1), activation
        shape = (in_feats, in_feats)
        self.weight1 = nn.Parameter(torch.empty(shape))
        self.weight2 = None if project_initial_features else nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(in_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in (self.weight1, self.weight2):
            if weight is not None:
                nn.init.normal_(weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self, graph: DGLGraph, feat: Tensor, feat_0: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        heard = _spreading(self._checked(graph), feat, edge_weight)(feat) * (1 - self.alpha)
        first = feat_0[: len(heard)] * self.alpha
        if self.weight2 is None:
            mapped = (heard + first) @ self.weight1
        else:
            mapped = heard @ self.weight1 + first @ self.weight2
        out = torch.lerp(heard + first, mapped, self.beta)
        return _finished(out if self.bias is None else out + self.bias, self._activation)


@as_in_dgl
class ChebConv(nn.Module):
    """A linear layer on `k` Chebyshev polynomials of the Laplacian (Defferrard et al.)."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int,
        activation: Activation | None = F.relu,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self._k, self._in_feats, self._out_feats = k, in_feats, out_feats
        self.activation, self.linear = activation, nn.Linear(k * in_feats, out_feats, bias)

    def forward(self, graph: DGLGraph, feat: Tensor, lambda_max: Any = None) -> Tensor:
        """`lambda_max` has the Laplacian's largest eigenvalue for each member of the batch."""
        if lambda_max is None:
            dgl_warning("lambda_max is not provided, using default value of 2.")
            lambda_max = [2] * graph.batch_size
        step, terms = _spreading(as_graph(graph), feat, None), [feat]
        scale = 2 / broadcast_nodes(graph, torch.as_tensor(lambda_max).to(feat).view(-1, 1))
        for _ in range(1, self._k):
            new = terms[-1] * (scale - 1) - step(terms[-1]) * scale
            terms.append(new if len(terms) == 1 else 2 * new - terms[-2])
        return _finished(self.linear(torch.cat(terms, 1)), self.activation)


@as_in_dgl
class LabelPropagation(nn.Module):
    """Spreads labels for `k` steps, returning a share `1 - alpha` to the known ones."""

    def __init__(
        self,
        k: int,
        alpha: float,
        norm_type: str = "sym",
        clamp: bool = True,
        normalize: bool = False,
        reset: bool = False,
    ) -> None:
        super().__init__()
        require_one_of("norm_type", norm_type, "sym", "row")
        self.k, self.alpha, self.norm_type = k, alpha, norm_type
        self.clamp, self.normalize, self.reset = clamp, normalize, reset

    def forward(self, g: DGLGraph, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        is_wide = labels.dim() > 1 and labels.shape[1] > 1
        labels, graph = (labels if is_wide else F.one_hot(labels.view(-1))).float(), as_graph(g)
        out = labels
        if mask is not None:
            out = torch.zeros_like(labels).index_put((mask,), labels[mask])
        known, step = (1 - self.alpha) * out, _spreading(graph, out, None)
        counts = degrees(graph, out).clamp(min=1)
        for _ in range(self.k):
            heard = step(out) if self.norm_type == "sym" else summed(graph, out, None) / counts
            out = known + self.alpha * heard
            out = out.clamp(0, 1) if self.clamp else out
            out = F.normalize(out, p=1) if self.normalize else out
            if self.reset:
                out = labels if mask is None else out.index_put((mask,), labels[mask])
        return out
