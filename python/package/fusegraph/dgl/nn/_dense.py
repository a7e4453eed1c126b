"""Convolutions on a dense adjacency matrix, whose rows are the destinations."""

from typing import Any

import torch
from torch import Tensor, nn

from ...nn._inputs import Activation, Features
from ..utils import check_eq_shape, expand_as_pair


class DenseGraphConv(nn.Module):
    """`GraphConv`."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: str = "both",
        bias: bool = True,
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        self._norm, self._activation = norm, activation
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats))
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, adj: Tensor, feat: Tensor) -> Tensor:
        adj = adj.to(feat)
        sent, heard = (adj.sum(axis).clamp(min=1).unsqueeze(1) for axis in (0, 1))
        out = adj @ ((feat * sent.rsqrt() if self._norm == "both" else feat) @ self.weight)
        if self._norm != "none":
            out = out * heard.rsqrt() if self._norm == "both" else out / heard
        out = out if self.bias is None else out + self.bias
        return out if self._activation is None else self._activation(out)


class DenseSAGEConv(nn.Module):
    """`SAGEConv` with the aggregator `"gcn"`."""

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Activation | None = None,
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        self._norm, self.activation = norm, activation
        self.feat_drop, self.fc = nn.Dropout(feat_drop), nn.Linear(in_feats, out_feats, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.fc.weight, nn.init.calculate_gain("relu"))

    def forward(self, adj: Tensor, feat: Features) -> Tensor:
        check_eq_shape(feat)
        is_pair = isinstance(feat, tuple)
        src, dst = expand_as_pair(
            tuple(map(self.feat_drop, feat)) if is_pair else self.feat_drop(feat)
        )
        adj = adj.to(src)
        out = self.fc((adj @ src + dst) / (adj.sum(1, keepdim=True) + 1))
        out = out if self.activation is None else self.activation(out)
        return out if self._norm is None else self._norm(out)


class DenseChebConv(nn.Module):
    """`ChebConv`, without an activation."""

    def __init__(self, in_feats: int, out_feats: int, k: int, bias: bool = True) -> None:
        super().__init__()
        self.W = nn.Parameter(torch.empty(k, in_feats, out_feats))
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.W.data:
            nn.init.xavier_normal_(weight, nn.init.calculate_gain("relu"))
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, adj: Tensor, feat: Tensor, lambda_max: Any = None) -> Tensor:
        adj, identity = adj.to(feat), torch.eye(len(adj)).to(feat)
        scale = adj.sum(1).clamp(min=1).rsqrt()
        laplacian = identity - scale[:, None] * adj * scale
        largest = torch.linalg.eigvals(laplacian).real.max() if lambda_max is None else lambda_max
        step, terms = 2 * laplacian / largest - identity, [feat]
        for _ in self.W[1:]:
            terms.append(step @ feat if len(terms) == 1 else 2 * step @ terms[-1] - terms[-2])
        out = (torch.stack(terms) @ self.W).sum(0)
        return out if self.bias is None else out + self.bias
