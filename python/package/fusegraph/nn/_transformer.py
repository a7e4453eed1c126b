"""The graph transformer, which `fusegraph.pyg` offers under PyG's call too."""

from typing import Any

import torch
from torch import Tensor, nn

from .._convert import GraphLike, as_graph
from ..ops import Expr, e, u, v
from ._attention import attended
from ._inputs import Features, ends
from ._linear import linear, sized


class Transformer(nn.Module):
    """The parameters and the arithmetic, without a call."""

    def _build(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        heads: int,
        concat: bool,
        beta: bool,
        dropout: float,
        edge_dim: int | None,
        bias: bool,
        root_weight: bool,
    ) -> None:
        in_src, in_dst = (in_feats, in_feats) if isinstance(in_feats, int) else in_feats
        self.in_channels, self.out_channels, self.heads = in_feats, out_feats, heads
        self.concat, self.beta, self.root_weight = concat, beta and root_weight, root_weight
        self.dropout, self.edge_dim = dropout, edge_dim
        width = heads * out_feats
        self.lin_key, self.lin_query, self.lin_value = (
            linear(inputs, width, bias) for inputs in (in_src, in_dst, in_src)
        )
        self.lin_edge = None if edge_dim is None else linear(edge_dim, width, bias=False)
        self.lin_skip = linear(in_dst, width if concat else out_feats, bias)
        self.lin_beta = linear(3 * self.lin_skip.out_features, 1, bias=False) if self.beta else None

    def reset_parameters(self) -> None:
        """Draws the weights as PyG does."""
        for layer in self.children():
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Up to PyG 2.6, `bias=False` left the keys, queries and values their biases."""
        for name in ("lin_key", "lin_query", "lin_value"):
            layer = getattr(self, name)
            if layer.bias is None and f"{prefix}{name}.bias" in state_dict:
                like = {"dtype": layer.weight.dtype, "device": layer.weight.device}
                layer.bias = nn.Parameter(torch.zeros(layer.out_features, **like))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _terms(self, src: Tensor, dst: Tensor, edge_feat: Tensor | None) -> tuple[Expr, Expr]:
        """The score and the message."""
        heads = (self.heads, self.out_channels)
        key, value = (u(own(src).unflatten(-1, heads)) for own in (self.lin_key, self.lin_value))
        if self.lin_edge is not None:
            if edge_feat is None:
                raise ValueError(f"edge features are needed, because edge_dim is {self.edge_dim}")
            shift = sized(self.lin_edge, edge_feat)(e(edge_feat)).reshape(*heads)
            key, value = key + shift, value + shift
        elif edge_feat is not None:
            value = value + e(edge_feat)
        return key.dot(v(self.lin_query(dst).unflatten(-1, heads))) * heads[1] ** -0.5, value

    def _merge(self, heard: Tensor, dst: Tensor) -> Tensor:
        out = heard.flatten(1) if self.concat else heard.mean(1)
        if not self.root_weight:
            return out.clone() if self.concat and out.requires_grad else out
        own = self.lin_skip(dst)
        if self.lin_beta is None:
            return out + own
        share = self.lin_beta(torch.cat([out, own, out - own], -1)).sigmoid()
        return share * own + (1 - share) * out


class TransformerConv(Transformer):
    """The graph transformer layer (Shi et al.), with the `state_dict` of PyG's. Gives
    `[num_dst, num_heads * out_feats]`, or the mean of the heads unless `concat`."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        attn_drop: float = 0.0,
        edge_feats: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
    ) -> None:
        super().__init__()
        self._build(
            in_feats, out_feats, num_heads, concat, beta, attn_drop, edge_feats, bias, root_weight
        )

    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        edge_feat: Tensor | None = None,
        get_attention: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`get_attention` adds the `[num_edges, num_heads, 1]` weights to the result."""
        graph = as_graph(graph)
        (src, dst), rate = ends(graph, feat), self.dropout * self.training
        heard, weights = attended(graph, *self._terms(src, dst, edge_feat), rate, get_attention)
        out = self._merge(heard, dst)
        return out if weights is None else (out, weights)
