"""Layers that sum their neighbours under the softmax of a score."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._attention import aggregate, attention, biaffine, gat, gatv2, scaled_dot
from .._convert import GraphLike, as_graph
from .._graph import EdgeType, Graph
from .._shapes import shape_of
from ..ops import Expr, attend, e, edge_softmax, shared, u, update_all, v
from ._inputs import Activation, DegreeChecked, Features, as_weights, biased, ends

_Result = Tensor | tuple[Tensor, Tensor]


def _rate(drop: nn.Dropout) -> float:
    return drop.p if drop.training else 0.0


def edge_score(edge_feat: Tensor, weight: Tensor, vector: Tensor) -> Expr:
    """Each head's `vector` times the projected edge features, without projecting them."""
    folded = (weight.unflatten(0, vector.shape[1:]) * vector[0].unsqueeze(-1)).sum(1)
    return e((edge_feat @ folded.t()).unsqueeze(-1))


def attended(
    graph: Graph, score: Expr, message: Expr, dropout: float, get_attention: bool
) -> tuple[Tensor, Tensor | None]:
    """`attend`, and on request the weights after dropout."""
    if not get_attention:
        return attend(graph, score, message.dropout(dropout)), None
    weights = F.dropout(edge_softmax(graph, score), dropout)
    return update_all(graph, message * e(weights), "sum"), weights


def _finish(out: Tensor, weights: Tensor | None, activation: Activation | None = None) -> _Result:
    if activation is not None:
        # Backward reads the aggregate.
        out = activation(out.clone() if getattr(activation, "inplace", False) else out)
    return out if weights is None else (out, weights)


class _MultiHead(DegreeChecked):
    def __init__(
        self, in_feats: int | tuple[int, int], out_feats: int, heads: int, allow_zero: bool
    ) -> None:
        super().__init__(allow_zero)
        if min(out_feats, heads) < 1:
            raise ValueError(f"{heads} heads of width {out_feats} are not possible")
        self._in_src, self._in_dst = in_feats if isinstance(in_feats, tuple) else (in_feats,) * 2
        self._num_heads, self._out_feats = heads, out_feats
        self._heads, self._width = (heads, out_feats), heads * out_feats

    def _add_projections(self, bipartite: bool) -> None:
        if bipartite:
            self.fc_src = nn.Linear(self._in_src, self._width, bias=False)
            self.fc_dst = nn.Linear(self._in_dst, self._width, bias=False)
        else:
            self.fc = nn.Linear(self._in_src, self._width, bias=False)

    def _residual(self, bias: bool) -> nn.Module:
        if self._in_dst == self._width:
            return nn.Identity()
        return nn.Linear(self._in_dst, self._width, bias=bias)

    def _split(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, self._heads)

    def _project(self, feat: Features, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
        """Both ends as `[nodes, heads * width]`."""
        both = getattr(self, "fc", None)
        first, second = (self.fc_src, self.fc_dst) if both is None else (both, both)
        keys, is_shared = first(src), first is second or getattr(self, "share_weights", False)
        if not is_shared or isinstance(feat, tuple):
            return keys, second(dst)
        return keys, keys if src is dst else keys[: len(dst)]

    def _reset_gat(self) -> None:
        for name, parameter in self.named_parameters():
            if name.startswith("activation."):
                continue
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                nn.init.xavier_normal_(parameter, gain=nn.init.calculate_gain("relu"))


class GATConv(_MultiHead):
    """Graph attention (Veličković et al.). Gives `[num_dst, num_heads, out_feats]`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation | None = None,
        allow_zero_in_degree: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_projections(isinstance(in_feats, tuple))
        self.attn_l = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.res_fc = self._residual(bias) if residual else None
        own_bias = bias and not isinstance(self.res_fc, nn.Linear)
        self.bias = nn.Parameter(torch.empty(self._width)) if own_bias else None
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights as DGL does, and zeroes the biases."""
        self._reset_gat()

    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> _Result:
        """`get_attention` adds the `[num_edges, num_heads, 1]` weights to the result."""
        graph = self._checked(graph)
        src, dst = ends(graph, feat, self.feat_drop)
        out, weights = attention(
            graph,
            get_attention,
            gat,
            self.leaky_relu.negative_slope,
            self._heads,
            *self._project(feat, src, dst),
            (self.attn_l, self.attn_r),
            _rate(self.attn_drop),
            as_weights(edge_weight, src),
        )
        if self.res_fc is not None:
            out = out + self._split(self.res_fc(dst))
        if self.bias is not None:
            out = biased(out, self._split(self.bias))
        return _finish(out, weights, self.activation)


class EdgeGATConv(_MultiHead):
    """Graph attention whose edge features enter the scores and the messages (Monninger et al.).
    Gives `[num_dst, num_heads, out_feats]`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        edge_feats: int,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = True,
        activation: Activation | None = None,
        allow_zero_in_degree: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_projections(isinstance(in_feats, tuple))
        self.attn_l = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.attn_r = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.bias = nn.Parameter(torch.empty(self._width)) if bias else None
        self.res_fc = nn.Linear(self._in_dst, self._width, bias=False) if residual else None
        self.fc_edge = nn.Linear(edge_feats, self._width, bias=False)
        self.attn_edge = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights as DGL does, and zeroes the bias."""
        self._reset_gat()

    def forward(
        self, graph: GraphLike, feat: Features, edge_feat: Tensor, get_attention: bool = False
    ) -> _Result:
        """`get_attention` adds the `[num_edges, num_heads, 1]` weights to the result."""
        graph = self._checked(graph)
        src, dst = ends(graph, feat, self.feat_drop)
        keys, queries = map(self._split, self._project(feat, src, dst))
        score = u(keys).dot(shared(self.attn_l[0])) + v(queries).dot(shared(self.attn_r[0]))
        score = self.leaky_relu(score + edge_score(edge_feat, self.fc_edge.weight, self.attn_edge))
        message = u(keys) + self._split_expr(self.fc_edge(e(edge_feat)))
        out, weights = attended(graph, score, message, _rate(self.attn_drop), get_attention)
        if self.res_fc is not None:
            out = out + self._split(self.res_fc(dst))
        if self.bias is not None:
            out = biased(out, self._split(self.bias))
        return _finish(out, weights, self.activation)

    def _split_expr(self, value: Expr) -> Expr:
        return value.reshape(*shape_of(value)[:-1], *self._heads)


class GATv2Conv(_MultiHead):
    """Dynamic graph attention (Brody et al.). Gives `[num_dst, num_heads, out_feats]`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation | None = None,
        allow_zero_in_degree: bool = True,
        bias: bool = True,
        share_weights: bool = False,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self.fc_src = nn.Linear(self._in_src, self._width, bias=bias)
        self.share_weights = share_weights
        if share_weights and not isinstance(in_feats, tuple):
            self.fc_dst = self.fc_src
        else:
            self.fc_dst = nn.Linear(self._in_dst, self._width, bias=bias)
        self.attn = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = nn.Dropout(feat_drop), nn.Dropout(attn_drop)
        self.leaky_relu = nn.LeakyReLU(negative_slope)
        self.res_fc = self._residual(bias) if residual else None
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights as DGL does, and zeroes the biases."""
        self._reset_gat()

    def forward(self, graph: GraphLike, feat: Features, get_attention: bool = False) -> _Result:
        """`get_attention` adds the `[num_edges, num_heads, 1]` weights to the result."""
        graph = self._checked(graph)
        src, dst = ends(graph, feat, self.feat_drop)
        out, weights = attention(
            graph,
            get_attention,
            gatv2,
            self.leaky_relu.negative_slope,
            self._heads,
            *self._project(feat, src, dst),
            (self.attn,),
            _rate(self.attn_drop),
        )
        if self.res_fc is not None:
            out = out + self._split(self.res_fc(dst))
        return _finish(out, weights, self.activation)


class DotGatConv(_MultiHead):
    """Attention by the scaled dot product. Gives `[num_dst, num_heads, out_feats]`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        allow_zero_in_degree: bool = True,
    ) -> None:
        super().__init__(in_feats, out_feats, num_heads, allow_zero_in_degree)
        self._add_projections(isinstance(in_feats, tuple))

    def forward(self, graph: GraphLike, feat: Features, get_attention: bool = False) -> _Result:
        """`get_attention` adds the `[num_edges, num_heads, 1]` weights to the result."""
        graph = self._checked(graph)
        both, scale = self._project(feat, *ends(graph, feat)), self._heads[1] ** -0.5
        return _finish(*attention(graph, get_attention, scaled_dot, scale, self._heads, *both))


class BiaffineAttention(nn.Module):
    """Scores an edge `u -> v` as `[h_u; 1]' weight [h_v; 1]`, and sums the `h_u` under the softmax
    of the scores. Gives `[num_dst, in_feats]`."""

    def __init__(self, in_feats: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_feats + 1, in_feats + 1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws a weight under which features of unit variance get scores of unit variance."""
        nn.init.normal_(self.weight, std=1 / len(self.weight))

    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        get_attention: bool = False,
        *,
        etypes: Iterable[EdgeType] | None = None,
    ) -> _Result | dict[EdgeType, Tensor]:
        """`get_attention` adds the `[num_edges, 1]` weights to the result.

        With `etypes`, such as `graph.etypes`, the result is a dictionary with a tensor for each.
        The relations then share the projection, and in dense blocks the scores too.
        """
        graph, weight = as_graph(graph), (self.weight,)
        if etypes is None:
            src, dst = ends(graph, feat)
            return _finish(*attention(graph, get_attention, biaffine, 0, None, src, dst, weight))
        if get_attention:
            raise ValueError("get_attention takes one relation; pass graph[etype] and no etypes")
        names = list(etypes)
        src, dst = ends(graph[names[0]] if graph.is_block and names else graph, feat)
        relations = [graph._number(name) for name in names]
        outputs = aggregate(graph, relations, biaffine, 0, None, src, dst, weight) if names else ()
        return dict(zip(names, outputs, strict=True))
