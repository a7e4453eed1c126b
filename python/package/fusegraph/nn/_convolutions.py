"""Layers whose message is the source's row, perhaps under a weight."""

from typing import Literal

import torch
from torch import Tensor, nn

from .._convert import GraphLike, as_graph
from .._graph import Graph, grouping
from ..ops import apply_edges, copy_u_sum, e, u, update_all, v
from ._inputs import (
    Activation,
    DegreeChecked,
    Features,
    as_weights,
    biased,
    degrees,
    ends,
    weighted,
)


def require_one_of(name: str, given: object, *known: object) -> None:
    if given not in known:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, known))}, not {given!r}")


def summed(graph: Graph, rows: Tensor, edge_weight: Tensor | None) -> Tensor:
    if edge_weight is None:
        return copy_u_sum(graph, rows)
    return update_all(graph, weighted(rows, edge_weight), "sum")


def normalised(graph: Graph, weights: Tensor, norm: str = "both", eps: float = 0.0) -> Tensor:
    """Each edge's weight over its destination's total, or over the root of both ends' totals."""
    if weights.dim() != 1:
        raise ValueError(f"only one weight for each edge is normalised, not {list(weights.shape)}")
    if norm == "none":
        return weights.clone()
    incoming = update_all(graph, e(weights), "sum") + eps
    if norm != "both":
        return apply_edges(graph, e(weights) / v(incoming))
    if (weights <= 0).any():
        raise ValueError("symmetric normalisation needs positive edge weights")
    by_source = grouping(graph.edges(device=weights.device)[0], graph.num_src_nodes())
    outgoing = copy_u_sum(by_source, weights) + eps
    return apply_edges(graph, e(weights) / (u(outgoing) * v(incoming)).sqrt())


class GraphConv(DegreeChecked):
    """The graph convolution (Kipf and Welling). Gives `[num_dst, ..., out_feats]`.

    `norm` divides by the root of both ends' degrees, by the source's (`"left"`), by the
    destination's (`"right"`), or by nothing.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: Literal["both", "left", "right", "none"] = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Activation | None = None,
        allow_zero_in_degree: bool = True,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        require_one_of("norm", norm, "both", "left", "right", "none")
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats)) if weight else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self._activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight as DGL does, and zeroes the bias."""
        if self.weight is not None:
            nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        graph: GraphLike,
        feat: Features,
        weight: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """`weight` is for a layer that was made without its own."""
        graph = self._checked(graph)
        if weight is not None and self.weight is not None:
            raise self._error("the layer has its own weight; make it with weight=False")
        weight, rows = self.weight if weight is None else weight, ends(graph, feat)[0]
        power = -0.5 if self._norm == "both" else -1.0
        if self._norm in ("left", "both"):
            rows = rows * degrees(graph, rows, incoming=False).clamp(min=1) ** power
        if weight is not None and self._in_feats > self._out_feats:
            rows, weight = rows @ weight, None
        out = summed(graph, rows, edge_weight)
        if self._norm in ("right", "both"):
            out = out * degrees(graph, out).clamp(min=1) ** power
        if weight is not None:
            out = out @ weight
        if self.bias is not None:
            out = biased(out, self.bias)
        return out if self._activation is None else self._activation(out)

    def extra_repr(self) -> str:
        return f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"


class SAGEConv(nn.Module):
    """GraphSAGE (Hamilton et al.). Gives `[num_dst, out_feats]`.

    `"lstm"` reads each node's neighbours in the order of their edges, and keeps a row for each.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        aggregator_type: Literal["mean", "gcn", "pool", "lstm"],
        feat_drop: float = 0.0,
        bias: bool = True,
        norm: Activation | None = None,
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        require_one_of("aggregator_type", aggregator_type, "mean", "gcn", "pool", "lstm")
        in_src, in_dst = in_feats if isinstance(in_feats, tuple) else (in_feats, in_feats)
        self._in_src_feats, self._in_dst_feats, self._out_feats = in_src, in_dst, out_feats
        self._aggre_type, self.norm = aggregator_type, norm
        self.feat_drop, self.activation = nn.Dropout(feat_drop), activation
        if aggregator_type == "pool":
            self.fc_pool = nn.Linear(in_src, in_src)
        if aggregator_type == "lstm":
            self.lstm = nn.LSTM(in_src, in_src, batch_first=True)
        self.fc_neigh = nn.Linear(in_src, out_feats, bias=False)
        if aggregator_type != "gcn":
            self.fc_self = nn.Linear(in_dst, out_feats, bias=bias)
        else:
            self.bias = nn.Parameter(torch.zeros(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights as DGL does."""
        for name in ("fc_pool", "fc_self", "fc_neigh"):
            if hasattr(self, name):
                nn.init.xavier_uniform_(getattr(self, name).weight, nn.init.calculate_gain("relu"))
        if self._aggre_type == "lstm":
            self.lstm.reset_parameters()

    def _in_order(self, graph: Graph, messages: Tensor) -> Tensor:
        counts = graph.in_degrees()
        out = messages.new_zeros(len(counts), messages.shape[-1])
        if len(messages) == 0:
            return out
        order = graph.edges(device=messages.device)[1].argsort(stable=True)
        sequences = messages[order].split(counts[counts > 0].tolist())
        packed = nn.utils.rnn.pack_sequence(list(sequences), enforce_sorted=False)
        reached = counts.nonzero().squeeze(1).to(messages.device)
        return out.index_copy(0, reached, self.lstm(packed)[1][0][0])

    def forward(
        self, graph: GraphLike, feat: Features, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph = as_graph(graph)
        (src, dst), kind = ends(graph, feat, self.feat_drop), self._aggre_type
        # The narrower side of a linear step is the cheaper one to send.
        is_early = kind in ("mean", "gcn") and self._in_src_feats > self._out_feats
        sent = self.fc_neigh(src) if is_early else src
        if kind == "mean":
            out = update_all(graph, weighted(sent, edge_weight), "mean")
        elif kind == "pool":
            out = update_all(graph, weighted(self.fc_pool(src).relu(), edge_weight), "max")
        elif kind == "lstm":
            out = self._in_order(graph, apply_edges(graph, weighted(src, edge_weight)))
        else:
            own = sent if src is dst else self.fc_neigh(dst) if is_early else dst
            out = (summed(graph, sent, edge_weight) + own) / (degrees(graph, own) + 1)
        out = out if is_early else self.fc_neigh(out)
        if kind != "gcn":
            out = out + self.fc_self(dst)
        elif self.bias is not None:
            out = biased(out, self.bias)
        if self.activation is not None:
            out = self.activation(out)
        return out if self.norm is None else self.norm(out)


class GINConv(nn.Module):
    """The isomorphism layer (Xu et al.): `apply_func((1 + eps) h + the neighbours' aggregate)`."""

    eps: Tensor

    def __init__(
        self,
        apply_func: Activation | None = None,
        aggregator_type: Literal["sum", "max", "mean"] = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        require_one_of("aggregator_type", aggregator_type, "sum", "max", "mean")
        self.apply_func, self.activation = apply_func, activation
        self._aggregator_type = aggregator_type
        eps = torch.tensor([float(init_eps)])
        if learn_eps:
            self.eps = nn.Parameter(eps)
        else:
            self.register_buffer("eps", eps)

    def forward(
        self, graph: GraphLike, feat: Features, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph = as_graph(graph)
        src, dst = ends(graph, feat)
        out = update_all(graph, weighted(src, edge_weight), self._aggregator_type)
        out = torch.addcmul(out, 1 + self.eps, dst)
        for step in (self.apply_func, self.activation):
            out = out if step is None else step(out)
        return out


class APPNPConv(nn.Module):
    """`k` steps of personalised PageRank (Gasteiger et al.), which return a share `alpha` to the
    input each time. It has no parameters."""

    def __init__(self, k: int, alpha: float, edge_drop: float = 0.0) -> None:
        super().__init__()
        self._k, self._alpha, self.edge_drop = k, alpha, nn.Dropout(edge_drop)

    def forward(self, graph: GraphLike, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        graph, weights = as_graph(graph), as_weights(edge_weight, feat)
        if weights is None:
            scales = [degrees(graph, feat, side).clamp(min=1).rsqrt() for side in (False, True)]
            factor = u(scales[0].flatten()) * v(scales[1].flatten())
            weights = apply_edges(graph, factor)
        else:
            weights = normalised(graph, weights)
        out = feat
        for _ in range(self._k):
            out = torch.lerp(summed(graph, out, self.edge_drop(weights)), feat, self._alpha)
        return out
