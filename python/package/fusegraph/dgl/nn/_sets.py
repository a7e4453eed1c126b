"""The set transformer (Lee et al.), in which the nodes of each member attend to each other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..._convert import from_edge_index
from ...ops import attend, u, v
from .._errors import DGLError
from .._graph import DGLGraph
from .._topology import spans


def _network(d_model: int, d_ff: int, dropout: float) -> nn.Sequential:
    first, last = nn.Linear(d_model, d_ff), nn.Linear(d_ff, d_model)
    return nn.Sequential(first, nn.ReLU(), nn.Dropout(dropout), last)


def _points(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, width)))


class MultiHeadAttention(nn.Module):
    """Each run of the rows `x` attends to its run of `mem`, and a network follows."""

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_head: int,
        d_ff: int,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        self.num_heads, self.d_head, width = num_heads, d_head, num_heads * d_head
        self.proj_q, self.proj_k, self.proj_v = (nn.Linear(d_model, width, False) for _ in range(3))
        self.proj_o, self.ffn = nn.Linear(width, d_model, False), _network(d_model, d_ff, dropouth)
        self.droph, self.dropa = nn.Dropout(dropouth), nn.Dropout(dropouta)
        self.norm_in, self.norm_inter = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, mem: Tensor, lengths_x: Any, lengths_mem: Any) -> Tensor:
        asking, asked = (
            torch.as_tensor(own, device=x.device).long() for own in (lengths_x, lengths_mem)
        )
        members = torch.repeat_interleave(asking)
        pairs = torch.stack(spans((asked.cumsum(0) - asked)[members], asked[members]))
        queries, keys, values = (
            layer(rows).unflatten(1, (self.num_heads, self.d_head))
            for layer, rows in ((self.proj_q, x), (self.proj_k, mem), (self.proj_v, mem))
        )
        score = u(keys).dot(v(queries)) * self.d_head**-0.5
        message = u(values).dropout(self.dropa.p if self.training else 0)
        heard = attend(from_edge_index(pairs, (len(mem), len(x))), score, message)
        x = self.norm_in(x + self.droph(self.proj_o(heard.flatten(1))))
        return self.norm_inter(x + self.ffn(x))


class SetAttentionBlock(nn.Module):
    """Takes the settings of `MultiHeadAttention`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.mha = MultiHeadAttention(*args, **kwargs)

    def forward(self, feat: Tensor, lengths: Sequence[int]) -> Tensor:
        return self.mha(feat, feat, lengths, lengths)


class InducedSetAttentionBlock(nn.Module):
    """The nodes attend to `m` learnt points, which have attended to them."""

    def __init__(self, m: int, d_model: int, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.m, self.inducing_points = m, _points(m, d_model)
        self.mha = nn.ModuleList(MultiHeadAttention(d_model, *args, **kwargs) for _ in range(2))

    def forward(self, feat: Tensor, lengths: Sequence[int]) -> Tensor:
        counts, points = [self.m] * len(lengths), self.inducing_points.repeat(len(lengths), 1)
        return self.mha[1](feat, self.mha[0](points, feat, counts, lengths), lengths, counts)


class PMALayer(nn.Module):
    """`k` learnt points attend to each member's nodes."""

    def __init__(
        self,
        k: int,
        d_model: int,
        num_heads: int,
        d_head: int,
        d_ff: int,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        self.k, self.seed_vectors = k, _points(k, d_model)
        self.mha = MultiHeadAttention(d_model, num_heads, d_head, d_ff, dropouth, dropouta)
        self.ffn = _network(d_model, d_ff, dropouth)

    def forward(self, feat: Tensor, lengths: Sequence[int]) -> Tensor:
        points = self.seed_vectors.repeat(len(lengths), 1)
        return self.mha(points, self.ffn(feat), [self.k] * len(lengths), lengths)


class SetTransformerEncoder(nn.Module):
    """`n_layers` blocks, plain (`"sab"`) or with `m` inducing points (`"isab"`)."""

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        d_head: int,
        d_ff: int,
        n_layers: int = 1,
        block_type: str = "sab",
        m: int | None = None,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        if block_type != "sab" and (block_type != "isab" or m is None):
            raise DGLError(f'Expect block_type "sab", or "isab" with m, but got "{block_type}".')
        sizes: Any = (d_model, n_heads, d_head, d_ff, dropouth, dropouta)
        self.layers = nn.ModuleList(
            InducedSetAttentionBlock(m, *sizes)
            if m and block_type == "isab"
            else SetAttentionBlock(*sizes)
            for _ in range(n_layers)
        )

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        for layer in self.layers:
            feat = layer(feat, graph.batch_num_nodes())
        return feat


class SetTransformerDecoder(nn.Module):
    """Pools each member into `k` rows, which pass `n_layers` blocks and are put side by side."""

    def __init__(
        self,
        d_model: int,
        num_heads: int,
        d_head: int,
        d_ff: int,
        n_layers: int,
        k: int,
        dropouth: float = 0.0,
        dropouta: float = 0.0,
    ) -> None:
        super().__init__()
        sizes = (d_model, num_heads, d_head, d_ff, dropouth, dropouta)
        self.k, self.pma = k, PMALayer(k, *sizes)
        self.layers = nn.ModuleList(SetAttentionBlock(*sizes) for _ in range(n_layers))

    def forward(self, graph: DGLGraph, feat: Tensor) -> Tensor:
        feat = self.pma(feat, graph.batch_num_nodes())
        for layer in self.layers:
            feat = layer(feat, [self.k] * graph.batch_size)
        return feat.view(graph.batch_size, -1)
