"""PyG's layers whose message is the source's row, scaled or shifted by its edge."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch import nn as modules
from torch.nn import functional as F

from .._convert import from_edge_index
from .._graph import Graph, grouping
from .._memo import remember
from ..nn._inputs import as_weights, weighted
from ..nn._linear import glorot, linear, sized
from ..nn._typed import Pairs, by_blocks
from ..ops import apply_edges, copy_e_sum, copy_u_sum, e, u, v
from ._base import Conv, Pair, Size, both, zeros
from ._edges import graph_of, looped


class GCNConv(Conv):
    """The graph convolution (Kipf and Welling)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if add_self_loops and not normalize:
            raise ValueError("GCNConv adds self loops only when it normalizes")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = linear(in_channels, out_channels, bias=False, is_glorot=True)
        self.bias = zeros(out_channels, bias)
        self._cache: tuple[Graph, Tensor] | None = None

    def reset_parameters(self) -> None:
        """Draws the weight as PyG does, zeroes the bias, and forgets what was cached."""
        super().reset_parameters()
        if self.bias is not None:
            modules.init.zeros_(self.bias)
        self._cache = None

    def _normalised(
        self, x: Tensor, edge_index: Tensor, given: Tensor | None
    ) -> tuple[Graph, Tensor]:
        count = x.shape[self.node_dim]
        if not self.add_self_loops:
            graph = graph_of(edge_index, (count, count), self._is_reversed)
        else:
            edges = looped(edge_index, (count, count), count, self._is_reversed)
            graph = edges.graph
            if given is not None:
                # A loop that the graph had keeps its weight. Other edges write to a spare place.
                src, dst = edge_index
                loops = given.new_full((count + 1,), 2.0 if self.improved else 1.0)
                if edges.kept is not None:
                    loops = loops.index_put((torch.where(src == dst, src, count),), given)
                given = torch.cat([edges.rows_of(given), loops[:count]])
        totals = (
            graph.in_degrees(device=x.device).to(x.dtype)
            if given is None
            else copy_e_sum(graph, given)
        )
        scale = totals.masked_fill(totals == 0, torch.inf).rsqrt()
        factor = u(scale) * v(scale)
        return graph, apply_edges(graph, factor if given is None else factor * e(given))

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError("GCNConv takes one tensor of features; SAGEConv also takes a pair")
        weights = as_weights(edge_weight, x)
        if self.normalize:
            graph, weights = self._cache or self._normalised(x, edge_index, weights)
            self._cache = (graph, weights) if self.cached else None
        else:
            graph = self._graph(edge_index, (x, x), None)
        rows = self._by_node(self.lin(x))
        out = self._aggregate(
            graph, weighted(rows, None if weights is None else weights.to(rows.dtype).view(-1))
        )
        return out if self.bias is None else out + self.bias


class SAGEConv(Conv):
    """GraphSAGE (Hamilton et al.)."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: Any = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        in_src, in_dst = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        if aggr == "lstm":
            widths = {"in_channels": in_src, "out_channels": in_src}
            kwargs["aggr_kwargs"] = widths | kwargs.get("aggr_kwargs", {})
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        if project:
            if in_src <= 0:
                raise ValueError("SAGEConv with project=True needs its in_channels")
            self.lin = linear(in_src, in_src)
        widened = getattr(self.aggr_module, "get_out_channels", lambda width: width)
        self.lin_l = linear(widened(in_src), out_channels, bias)
        if root_weight:
            self.lin_r = linear(in_dst, out_channels, bias=False)

    def forward(self, x: Pair, edge_index: Tensor, size: Size = None) -> Tensor:
        first, second = both(x)
        first = self.lin(first).relu() if self.project else first
        sent = self._by_node(first)
        out = self.lin_l(self._aggregate(self._graph(edge_index, (first, second), size), u(sent)))
        if self.root_weight and second is not None:
            out = out + self.lin_r(second)
        return F.normalize(out, dim=-1) if self.normalize else out


class _Isomorphism(Conv):
    eps: Tensor

    def __init__(
        self, nn: Callable[[Tensor], Tensor], eps: float, train_eps: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = modules.Parameter(torch.empty(1))
        else:
            self.register_buffer("eps", torch.empty(1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Resets `nn`, and sets `eps` to its first value."""
        super().reset_parameters()
        modules.init.constant_(self.eps, self.initial_eps)

    def _finish(self, heard: Tensor, own: Tensor | None) -> Tensor:
        return self.nn(heard if own is None else heard + (1 + self.eps) * own)


class GINConv(_Isomorphism):
    """The isomorphism layer (Xu et al.)."""

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)

    def forward(self, x: Pair, edge_index: Tensor, size: Size = None) -> Tensor:
        pair = both(x)
        message = u(self._by_node(pair[0]))
        return self._finish(self._aggregate(self._graph(edge_index, pair, size), message), pair[1])


class GINEConv(_Isomorphism):
    """The isomorphism layer with edge features (Hu et al.)."""

    def __init__(
        self,
        nn: modules.Module,
        eps: float = 0.0,
        train_eps: bool = False,
        edge_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(nn, eps, train_eps, **kwargs)
        self.lin = None
        if edge_dim is not None:
            first = nn[0] if isinstance(nn, modules.Sequential) else nn
            width = getattr(first, "in_features", getattr(first, "in_channels", None))
            if width is None:
                raise ValueError("with edge_dim, nn must have in_features or in_channels")
            self.lin = linear(edge_dim, width)

    def forward(
        self, x: Pair, edge_index: Tensor, edge_attr: Tensor | None = None, size: Size = None
    ) -> Tensor:
        pair = both(x)
        sent = self._by_node(pair[0])
        if edge_attr is None:
            raise ValueError("GINEConv needs edge_attr")
        if self.lin is None and sent.shape[-1] != edge_attr.shape[-1]:
            raise ValueError("the nodes' and the edges' features differ in width; set edge_dim")
        shift = e(self._by_node(edge_attr))
        message = u(sent) + (shift if self.lin is None else sized(self.lin, edge_attr)(shift))
        return self._finish(
            self._aggregate(self._graph(edge_index, pair, size), message.relu()), pair[1]
        )


class RGCNConv(Conv):
    """The relational convolution (Schlichtkrull et al.). Keep `edge_type` between steps."""

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_relations: int,
        num_bases: int | None = None,
        num_blocks: int | None = None,
        aggr: str = "mean",
        root_weight: bool = True,
        is_sorted: bool = False,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(aggr, node_dim=0, **kwargs)
        if num_bases is not None and num_blocks is not None:
            raise ValueError("give num_bases or num_blocks, not both")
        in_src, in_dst = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        self.in_channels, self.in_channels_l, self.out_channels = in_channels, in_src, out_channels
        self.num_relations, self.num_bases, self.num_blocks = num_relations, num_bases, num_blocks
        self.is_sorted = is_sorted
        shape = [num_bases or num_relations, in_src, out_channels]
        if num_blocks is not None:
            if in_src % num_blocks or out_channels % num_blocks:
                raise ValueError(f"{num_blocks} blocks do not divide {in_src} and {out_channels}")
            shape = [num_relations, num_blocks, in_src // num_blocks, out_channels // num_blocks]
        self.weight = modules.Parameter(torch.empty(shape))
        self.comp = modules.Parameter(torch.empty(num_relations, num_bases)) if num_bases else None
        self.root = modules.Parameter(torch.empty(in_dst, out_channels)) if root_weight else None
        self.bias = zeros(out_channels, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights as PyG does, and zeroes the bias."""
        super().reset_parameters()
        for weight in (self.weight, self.comp, self.root):
            glorot(weight)
        if self.bias is not None:
            modules.init.zeros_(self.bias)

    def _into_pairs(self, graph: Graph, types: Tensor) -> tuple[Pairs, Graph, Graph]:
        """The pairs of a type and a destination, the edges into them, and theirs into the nodes."""

        def make() -> tuple[Pairs, Graph, Graph]:
            (src, dst), count = graph.edges(device=types.device), graph.num_dst_nodes()
            pairs = Pairs.of(types, self.num_relations, dst, count)
            counts = (graph.num_src_nodes(), len(pairs.rows))
            into = from_edge_index(torch.stack([src, pairs.places]), counts)
            return pairs, into, grouping(pairs.rows, count)

        return remember(types, (graph._structure, self.num_relations, "into"), make)

    def forward(
        self,
        x: Tensor | None | tuple[Tensor | None, Tensor],
        edge_index: Tensor,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """Integer features are ids of rows of the weights, and `None` is each node's own id."""
        if edge_type is None:
            raise ValueError("RGCNConv needs edge_type")
        first = x[0] if isinstance(x, tuple) else x
        first = (
            torch.arange(self.in_channels_l, device=edge_index.device) if first is None else first
        )
        second = x[1] if isinstance(x, tuple) else first
        pairs, into, onward = self._into_pairs(
            self._graph(edge_index, (first, second), None), edge_type
        )
        weight = self.weight if self.comp is None else torch.tensordot(self.comp, self.weight, 1)
        if second.is_floating_point():
            product = torch.matmul if self.num_blocks is None else by_blocks
            rows = pairs.multiply(self._aggregate(into, u(first)), weight, product)
        elif self.num_blocks is not None:
            raise ValueError("num_blocks needs features that are floats")
        else:
            ids = edge_type * self.in_channels_l + first[edge_index[int(self._is_reversed)]]
            counts = (self.num_relations * self.in_channels_l, len(pairs.rows))
            from_table = from_edge_index(torch.stack([ids, pairs.places]), counts)
            rows = self._aggregate(from_table, u(weight.flatten(0, 1)))
        out = copy_u_sum(onward, rows)
        if self.root is not None:
            out = out + (second @ self.root if second.is_floating_point() else self.root[second])
        return out if self.bias is None else out + self.bias
