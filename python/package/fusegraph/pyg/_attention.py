"""PyG's attention layers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._graph import Graph, grouping
from ..nn._attention import edge_score
from ..nn._linear import glorot, linear, sized
from ..nn._transformer import Transformer
from ..ops import Expr, attend, e, edge_softmax, shared, u, update_all, v
from . import _aggregation
from ._base import Conv, Pair, Size, both, zeros
from ._edges import graph_of, looped

_Result = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]
_Fill = float | Tensor | str | None


class _Attention(Conv):
    dropout: float

    def _attend(
        self, graph: Graph, score: Expr, message: Expr, wants_weights: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The aggregate, and on request the weights before and after dropout."""
        rate = self.dropout if self.training else 0.0
        if not wants_weights and _aggregation.names_of(self.aggr_module) == ["sum"]:
            return attend(graph, score, message.dropout(rate)), None, None
        weights = edge_softmax(graph, score)
        dropped = F.dropout(weights, rate)
        return self._aggregate(graph, message * e(dropped)), weights[..., 0], dropped[..., 0]


class _Gat(_Attention):
    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int,
        concat: bool,
        negative_slope: float,
        dropout: float,
        add_self_loops: bool,
        edge_dim: int | None,
        fill_value: _Fill,
        residual: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(node_dim=0, **kwargs)
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.negative_slope, self.dropout = concat, negative_slope, dropout
        self.add_self_loops, self.edge_dim, self.fill_value = add_self_loops, edge_dim, fill_value
        self.residual = residual
        self._inputs = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels

    def _projection(self, inputs: int, bias: bool = False) -> nn.Linear:
        return linear(inputs, self.heads * self.out_channels, bias, is_glorot=True)

    def _vector(self) -> nn.Parameter:
        return nn.Parameter(torch.empty(1, self.heads, self.out_channels))

    def _complete(self, bias: bool) -> None:
        width = self.out_channels * (self.heads if self.concat else 1)
        self.lin_edge = None if self.edge_dim is None else self._projection(self.edge_dim)
        self.res = linear(self._inputs[1], width, False, is_glorot=True) if self.residual else None
        self.bias = zeros(width, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights as PyG does, and zeroes the bias."""
        super().reset_parameters()
        for name, parameter in self.named_parameters(recurse=False):
            (nn.init.zeros_ if name == "bias" else glorot)(parameter)

    def _split(self, layer: Any, rows: Tensor) -> Tensor:
        if rows.dim() != 2:
            raise ValueError(f"{type(self).__name__} takes [nodes, width], not {list(rows.shape)}")
        return layer(rows).unflatten(-1, (self.heads, self.out_channels))

    def _loop_rows(self, attr: Tensor, ends: Tensor, count: int) -> Tensor:
        """The features of the new loops. `ends` has a node for each row of `attr`."""
        fill, shape = self.fill_value, (count, *attr.shape[1:])
        if isinstance(fill, Tensor):
            return fill.to(attr).expand(shape)
        if not isinstance(fill, str):
            return attr.new_full(shape, 1.0 if fill is None else fill)
        if fill == "mul":
            index = ends.view(-1, *[1] * (attr.dim() - 1)).expand_as(attr)
            return attr.new_ones(shape).scatter_reduce(0, index, attr, "prod")
        how: Any = "sum" if fill == "add" else fill
        return update_all(grouping(ends, count), u(attr), how)

    def _edges(
        self, x: tuple[Tensor, Tensor | None], edge_index: Tensor, attr: Tensor | None, size: Size
    ) -> tuple[Graph, Tensor | None]:
        counts = self._counts(*x, size)
        attr = attr.unsqueeze(1) if attr is not None and attr.dim() == 1 else attr
        if not self.add_self_loops:
            return graph_of(edge_index, counts, self._is_reversed), attr
        edges = looped(edge_index, counts, min(counts), self._is_reversed)
        if attr is not None:
            attr = edges.rows_of(attr)
            loops = self._loop_rows(attr, edges.rows_of(edge_index[1]), min(counts))
            attr = torch.cat([attr, loops])
        return edges.graph, attr

    def _run(
        self,
        graph: Graph,
        score: Expr,
        sent: Tensor,
        own: Tensor | None,
        wants_weights: bool | None,
    ) -> _Result:
        heard, _, weights = self._attend(graph, score, u(sent), bool(wants_weights))
        out = heard.flatten(1) if self.concat else heard.mean(1)
        if self.res is not None and own is not None:
            out = out + self.res(own)
        elif self.bias is None and self.concat and out.requires_grad:
            # Backward reads the aggregate, and the caller may change the result in place.
            out = out.clone()
        out = out if self.bias is None else out + self.bias
        if not wants_weights or weights is None:
            return out
        ends = torch.stack(graph.edges(device=out.device))
        return out, (ends.flip(0) if self._is_reversed else ends, weights)


class GATConv(_Gat):
    """Graph attention (Veličković et al.)."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: _Fill = "mean",
        bias: bool = True,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        settings = (concat, negative_slope, dropout, add_self_loops, edge_dim, fill_value, residual)
        super().__init__(in_channels, out_channels, heads, *settings, **kwargs)
        is_shared = isinstance(in_channels, int)
        self.lin = self._projection(self._inputs[0]) if is_shared else None
        self.lin_src, self.lin_dst = (
            None if is_shared else self._projection(i) for i in self._inputs
        )
        self.att_src, self.att_dst = self._vector(), self._vector()
        self.att_edge = None if edge_dim is None else self._vector()
        self._complete(bias)

    def forward(
        self,
        x: Pair,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> _Result:
        """`return_attention_weights` adds the edges and their `[edges, heads]` weights."""
        first, second = both(x)
        left = self._split(self.lin or self.lin_src, first)
        right = left if second is first and self.lin else None
        if right is None and second is not None:
            right = self._split(self.lin or self.lin_dst, second)
        unused = self.lin_edge is None
        graph, attr = self._edges((first, second), edge_index, None if unused else edge_attr, size)
        score = u(left).dot(shared(self.att_src[0]))
        if right is not None:
            score = score + v(right).dot(shared(self.att_dst[0]))
        if attr is not None and self.att_edge is not None:
            score = score + edge_score(attr, sized(self.lin_edge, attr).weight, self.att_edge)
        score = score.leaky_relu(self.negative_slope)
        return self._run(graph, score, left, second, return_attention_weights)


class GATv2Conv(_Gat):
    """Dynamic graph attention (Brody et al.)."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: _Fill = "mean",
        bias: bool = True,
        share_weights: bool = False,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        settings = (concat, negative_slope, dropout, add_self_loops, edge_dim, fill_value, residual)
        super().__init__(in_channels, out_channels, heads, *settings, **kwargs)
        self.share_weights = share_weights
        self.lin_l = self._projection(self._inputs[0], bias)
        self.lin_r = self.lin_l if share_weights else self._projection(self._inputs[1], bias)
        self.att = self._vector()
        self._complete(bias)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> _Result:
        """`return_attention_weights` adds the edges and their `[edges, heads]` weights."""
        first, second = both(x)
        if second is None:
            raise ValueError("GATv2Conv needs the features of both ends")
        left = self._split(self.lin_l, first)
        right = left if second is first and self.share_weights else self._split(self.lin_r, second)
        graph, attr = self._edges((first, second), edge_index, edge_attr, None)
        total = u(left) + v(right)
        if attr is not None:
            if self.lin_edge is None:
                raise ValueError("GATv2Conv takes edge_attr only with edge_dim")
            total = total + sized(self.lin_edge, attr)(e(attr)).reshape(*left.shape[1:])
        score = total.leaky_relu(self.negative_slope).dot(shared(self.att[0]))
        return self._run(graph, score, left, second, return_attention_weights)


class TransformerConv(Transformer, _Attention):
    """The graph transformer layer (Shi et al.)."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(node_dim=0, **kwargs)
        self._build(
            in_channels, out_channels, heads, concat, beta, dropout, edge_dim, bias, root_weight
        )

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> _Result:
        """`return_attention_weights` adds the edges and their `[edges, heads]` weights."""
        src, dst = both(x)
        if dst is None:
            raise ValueError("TransformerConv needs the features of both ends")
        graph = graph_of(edge_index, (len(src), len(dst)), self._is_reversed)
        terms = self._terms(src, dst, edge_attr)
        heard, weights, _ = self._attend(graph, *terms, bool(return_attention_weights))
        out = self._merge(heard, dst)
        return (
            (out, (edge_index, weights))
            if return_attention_weights and weights is not None
            else out
        )
