"""Layers that give a row for each member of a batch."""

import torch
from torch import Tensor, nn

from ...ops import attend, u, v
from .._graph import DGLGraph
from .._readout import groups, pooled, top_rows


class SumPooling(nn.Module):
    """The sum over each member's nodes."""

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        return pooled(groups(graph), feat, "sum")


class AvgPooling(nn.Module):
    """The mean over each member's nodes."""

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        return pooled(groups(graph), feat, "mean")


class MaxPooling(nn.Module):
    """The maximum over each member's nodes."""

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        return pooled(groups(graph), feat, "max")


class SortPooling(nn.Module):
    """The `k` nodes with the largest features, each sorted, side by side (Zhang et al.)."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        return top_rows(groups(graph), feat.sort(-1).values, self.k, True, -1)[0].flatten(1)


class WeightAndSum(nn.Module):
    """The sum over each member's nodes, each under a learnt gate."""

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.in_feats = in_feats
        self.atom_weighting = nn.Sequential(nn.Linear(in_feats, 1), nn.Sigmoid())

    def forward(self, g: DGLGraph, feats: Tensor) -> Tensor:
        return pooled(groups(g), feats, "sum", self.atom_weighting(feats))


class Set2Set(nn.Module):
    """An LSTM that attends to each member's nodes `n_iters` times (Vinyals et al.)."""

    def __init__(self, input_dim: int, n_iters: int, n_layers: int) -> None:
        super().__init__()
        self.input_dim, self.output_dim = input_dim, 2 * input_dim
        self.n_iters, self.n_layers = n_iters, n_layers
        self.lstm = nn.LSTM(self.output_dim, input_dim, n_layers)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.lstm.reset_parameters()

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        members, state = groups(graph), None
        out = feat.new_zeros(graph.batch_size, self.output_dim)
        for _ in range(self.n_iters):
            query, state = self.lstm(out.unsqueeze(0), state)
            out = torch.cat([query[0], attend(members, u(feat).dot(v(query[0])), u(feat))], -1)
        return out

    def extra_repr(self) -> str:
        return f"n_iters={self.n_iters}"
