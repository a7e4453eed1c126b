"""Layers with a weight for each type of edge, on a graph whose types are in a tensor.

A product is taken once for each pair of a type and a node that some edge has, and not on each edge.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from .._convert import GraphLike, as_graph, from_edge_index
from .._graph import Graph
from .._memo import remember
from ..ops import attend, u, update_all, v
from ._convolutions import require_one_of
from ._inputs import Activation, biased, weighted


class Pairs(NamedTuple):
    """The distinct pairs of a type and a row, by type, and the pair of each item."""

    rows: Tensor
    counts: list[int]
    places: Tensor

    @staticmethod
    def of(types: Tensor, num_types: int, rows: Tensor, num_rows: int) -> "Pairs":
        if types.is_floating_point() or types.dtype == torch.bool:
            raise TypeError(f"types must be integers, not {types.dtype}")
        if types.shape != rows.shape:
            raise ValueError(f"types of shape {list(types.shape)} do not fit {len(rows)} items")
        if len(types) and not 0 <= int(types.min()) <= int(types.max()) < num_types:
            raise ValueError(f"a type is not among the {num_types}")
        keys, places = (types.long() * num_rows + rows).unique(return_inverse=True)
        counts = (keys // max(num_rows, 1)).bincount(minlength=num_types).tolist()
        return Pairs(keys % max(num_rows, 1), counts, places)

    def multiply(
        self, rows: Tensor, weights: Tensor, product: Callable[..., Tensor] = torch.matmul
    ) -> Tensor:
        """`rows` has one for each pair."""
        return torch.cat([product(*own) for own in zip(rows.split(self.counts), weights.unbind())])


def by_blocks(rows: Tensor, blocks: Tensor) -> Tensor:
    """The product with the block-diagonal matrix of `[blocks, in, out]`."""
    return torch.einsum("nbi,bio->nbo", rows.unflatten(-1, blocks.shape[:2]), blocks).flatten(1)


def _from_pairs(graph: Graph, types: Tensor, count: int) -> tuple[Pairs, Graph]:
    """The same edges, from the pair of their type and source."""

    def make() -> tuple[Pairs, Graph]:
        src, dst = graph.edges(device=types.device)
        pairs = Pairs.of(types, count, src, graph.num_src_nodes())
        ends = torch.stack([pairs.places, dst])
        return pairs, from_edge_index(ends, (len(pairs.rows), graph.num_dst_nodes()))

    return remember(types, (graph._structure, graph._number(None), count), make)


class TypedLinear(nn.Module):
    """Multiplies each row by the matrix of its type. `regularizer` makes those from `num_bases`
    shared ones (`"basis"`), or block-diagonal with so many blocks (`"bdd"`)."""

    def __init__(
        self,
        in_size: int,
        out_size: int,
        num_types: int,
        regularizer: Literal["basis", "bdd"] | None = None,
        num_bases: int | None = None,
    ) -> None:
        super().__init__()
        require_one_of("regularizer", regularizer, None, "basis", "bdd")
        if regularizer is not None and num_bases is None:
            raise ValueError(f"the regularizer {regularizer!r} needs num_bases")
        self.in_size, self.out_size, self.num_types = in_size, out_size, num_types
        self.regularizer, self.num_bases = regularizer, num_bases or 1
        shape = [self.num_bases if regularizer == "basis" else num_types, in_size, out_size]
        if regularizer == "bdd":
            if in_size % self.num_bases or out_size % self.num_bases:
                raise ValueError(f"{num_bases} blocks do not divide {in_size} and {out_size}")
            shape = [num_types, in_size * out_size // self.num_bases]
        self.W = nn.Parameter(torch.empty(shape))
        if regularizer == "basis":
            self.coeff = nn.Parameter(torch.empty(num_types, self.num_bases))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights as DGL does."""
        bound = (self.in_size // (self.num_bases if self.regularizer == "bdd" else 1)) ** -0.5
        nn.init.uniform_(self.W, -bound, bound)
        if self.regularizer == "basis":
            nn.init.xavier_uniform_(self.coeff, nn.init.calculate_gain("relu"))

    def get_weight(self) -> Tensor:
        """`[num_types, in_size, out_size]`, or each type's blocks in a row."""
        return torch.tensordot(self.coeff, self.W, 1) if self.regularizer == "basis" else self.W

    def _blocks(self) -> Tensor:
        return self.W.view(self.num_types, self.num_bases, self.in_size // self.num_bases, -1)

    def _on_pairs(self, pairs: Pairs, x: Tensor) -> Tensor:
        rows = x.index_select(0, pairs.rows)
        if self.regularizer == "bdd":
            return pairs.multiply(rows, self._blocks(), by_blocks)
        return pairs.multiply(rows, self.get_weight())

    def forward(self, x: Tensor, x_type: Tensor, sorted_by_type: bool = False) -> Tensor:
        if type(x) is not Tensor and not isinstance(x, nn.Parameter):
            # Within a traced message, these steps become a product by type on the edges.
            if self.regularizer == "bdd":
                blocks = self._blocks()
                rows = x.unflatten(-1, blocks.shape[1:3])
                return torch.einsum("nbi,nbio->nbo", rows, blocks[x_type]).flatten(1)
            return torch.einsum("ni,nio->no", x, self.get_weight()[x_type])

        def make() -> Pairs:
            return Pairs.of(x_type, self.num_types, torch.arange(len(x), device=x.device), len(x))

        pairs = remember(x_type, (self.num_types, len(x)), make)
        return self._on_pairs(pairs, x).index_select(0, pairs.places)

    def extra_repr(self) -> str:
        return f"in_size={self.in_size}, out_size={self.out_size}, num_types={self.num_types}"


class RelGraphConv(nn.Module):
    """The relational convolution (Schlichtkrull et al.). Gives `[num_dst, out_feat]`."""

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        num_rels: int,
        regularizer: Literal["basis", "bdd"] | None = None,
        num_bases: int | None = None,
        bias: bool = True,
        activation: Activation | None = None,
        self_loop: bool = True,
        dropout: float = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        bases = num_rels if num_bases is None else num_bases
        self.linear_r = TypedLinear(in_feat, out_feat, num_rels, regularizer, bases)
        self.bias, self.self_loop, self.layer_norm = bias, self_loop, layer_norm
        self.activation = activation
        if bias:
            self.h_bias = nn.Parameter(torch.zeros(out_feat))
        if layer_norm:
            self.layer_norm_weight = nn.LayerNorm(out_feat)
        if self_loop:
            self.loop_weight = nn.Parameter(torch.empty(in_feat, out_feat))
            nn.init.xavier_uniform_(self.loop_weight, nn.init.calculate_gain("relu"))
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        g: GraphLike,
        feat: Tensor,
        etypes: Tensor,
        norm: Tensor | None = None,
        *,
        presorted: bool = False,
    ) -> Tensor:
        """`etypes` has each edge's type, and `norm` a factor for its message. The edges may come
        in any order, so `presorted` changes nothing. Keep `etypes` between steps."""
        graph = as_graph(g)
        pairs, from_pairs = _from_pairs(graph, etypes, self.linear_r.num_types)
        out = update_all(from_pairs, weighted(self.linear_r._on_pairs(pairs, feat), norm), "sum")
        if self.layer_norm:
            out = self.layer_norm_weight(out)
        if self.bias:
            out = biased(out, self.h_bias)
        if self.self_loop:
            out = out + feat[: len(out)] @ self.loop_weight
        return self.dropout(out if self.activation is None else self.activation(out))


class HGTConv(nn.Module):
    """The heterogeneous graph transformer (Hu et al.). Gives `[num_dst, num_heads * head_size]`."""

    def __init__(
        self,
        in_size: int,
        head_size: int,
        num_heads: int,
        num_ntypes: int,
        num_etypes: int,
        dropout: float = 0.2,
        use_norm: bool = False,
    ) -> None:
        super().__init__()
        self.in_size, self.head_size, self.num_heads = in_size, head_size, num_heads
        width, self.use_norm = head_size * num_heads, use_norm
        self.linear_k, self.linear_q, self.linear_v, self.linear_a = (
            TypedLinear(inputs, width, num_ntypes) for inputs in (in_size, in_size, in_size, width)
        )
        heads = range(num_heads)
        self.relation_pri = nn.ParameterList(torch.ones(num_etypes) for _ in heads)
        self.relation_att, self.relation_msg = (
            nn.ModuleList(TypedLinear(head_size, head_size, num_etypes) for _ in heads)
            for _ in range(2)
        )
        self.skip, self.drop = nn.Parameter(torch.ones(num_ntypes)), nn.Dropout(dropout)
        if use_norm:
            self.norm = nn.LayerNorm(width)
        if in_size != width:
            self.residual_w = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_size, width)))

    def forward(
        self, g: GraphLike, x: Tensor, ntype: Tensor, etype: Tensor, *, presorted: bool = False
    ) -> Tensor:
        """`ntype` and `etype` have each node's and each edge's type, in any order."""
        graph, heads = as_graph(g), (self.num_heads, self.head_size)
        pairs, from_pairs = _from_pairs(graph, etype, len(self.relation_pri[0]))
        own, own_type = (x, ntype)
        if graph.is_block:
            own, own_type = x[: graph.num_dst_nodes()], ntype[: graph.num_dst_nodes()]

        def by_relation(rows: Tensor, weights: Tensor) -> Tensor:
            picked = rows.index_select(0, pairs.rows)
            return pairs.multiply(picked, weights, by_blocks).unflatten(-1, heads)

        def stacked(layers: Any) -> Tensor:
            return torch.stack([layer.W for layer in layers], 1)

        priors = torch.stack(list(self.relation_pri), 1)[..., None, None] / math.sqrt(heads[1])
        keys = by_relation(self.linear_k(x, ntype), stacked(self.relation_att) * priors)
        values = by_relation(self.linear_v(x, ntype), stacked(self.relation_msg))
        queries = self.linear_q(own, own_type).unflatten(-1, heads)
        heard = attend(from_pairs, u(keys).dot(v(queries)), u(values)).flatten(1)
        new = self.drop(self.linear_a(heard, own_type))
        old = own if own.shape == new.shape else own @ self.residual_w
        share = self.skip[own_type].sigmoid().unsqueeze(-1)
        out = new * share + old * (1 - share)
        return self.norm(out) if self.use_norm else out
