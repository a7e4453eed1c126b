"""Layers for molecules and meshes, with a network of several layers on each edge."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from .._convert import GraphLike, as_graph
from ..ops import concat, e, u, update_all, update_many, v
from ._inputs import Features, edge_parts, ends


def _mlp(activation: type[nn.Module], *widths: int) -> nn.Sequential:
    """Linear layers, each with an activation after it."""
    return nn.Sequential(
        *(own for pair in pairwise(widths) for own in (nn.Linear(*pair), activation()))
    )


class EGNNConv(nn.Module):
    """The E(n)-equivariant layer (Satorras et al.). Gives new features and new coordinates.

    An edge of length zero moves nothing and gives the coordinates no gradient, where DGL's is NaN.
    """

    def __init__(
        self, in_size: int, hidden_size: int, out_size: int, edge_feat_size: int = 0
    ) -> None:
        super().__init__()
        self.in_size, self.hidden_size, self.out_size = in_size, hidden_size, out_size
        self.edge_feat_size = edge_feat_size
        self.edge_mlp = _mlp(nn.SiLU, 2 * in_size + 1 + edge_feat_size, hidden_size, hidden_size)
        self.node_mlp = _mlp(nn.SiLU, in_size + hidden_size, hidden_size, out_size)[:-1]
        self.coord_mlp = _mlp(nn.SiLU, hidden_size, hidden_size)
        self.coord_mlp.append(nn.Linear(hidden_size, 1, bias=False))

    def forward(
        self,
        graph: GraphLike,
        node_feat: Features,
        coord_feat: Features,
        edge_feat: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        graph = as_graph(graph)
        (h_src, h_dst), (x_src, x_dst) = ends(graph, node_feat), ends(graph, coord_feat)
        offset = u(x_src) - v(x_dst)
        length, more = offset.norm(), edge_parts(edge_feat, self.edge_feat_size)
        message = self.edge_mlp(concat([u(h_src), v(h_dst), length.square(), *more]))
        push = offset * (self.coord_mlp(message) * ((length > 0) / (length + 1e-30)))
        total, shift = update_many(graph, [(message, "sum"), (push, "mean")])
        return self.node_mlp(torch.cat([h_dst, total], -1)), x_dst + shift


class ShiftedSoftplus(nn.Module):
    """`softplus(x) - log(shift)`."""

    def __init__(self, beta: float = 1, shift: float = 2, threshold: float = 20) -> None:
        super().__init__()
        self.shift, self.softplus = shift, nn.Softplus(beta, threshold)  # type: ignore[arg-type, unused-ignore]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.softplus(inputs) - math.log(self.shift)


class CFConv(nn.Module):
    """SchNet's continuous-filter convolution (Schütt et al.). Gives `[num_dst, out_feats]`."""

    def __init__(
        self, node_in_feats: int, edge_in_feats: int, hidden_feats: int, out_feats: int
    ) -> None:
        super().__init__()
        self.project_edge = _mlp(ShiftedSoftplus, edge_in_feats, hidden_feats, hidden_feats)
        self.project_node = nn.Linear(node_in_feats, hidden_feats)
        self.project_out = _mlp(ShiftedSoftplus, hidden_feats, out_feats)

    def forward(self, g: GraphLike, node_feats: Features, edge_feats: Tensor) -> Tensor:
        g = as_graph(g)
        message = u(self.project_node(ends(g, node_feats)[0])) * self.project_edge(e(edge_feats))
        return self.project_out(update_all(g, message, "sum"))


class MeshGraphNetBlock(nn.Module):
    """One step of MeshGraphNet's processor (Pfaff et al.). Gives new node and edge features.

    An edge becomes `e + edge_mlp([e, h_u, h_v])`, and a node `h + node_mlp([h, sum of those])`.
    Both networks have ReLU layers of the widths `hidden_feats`, and end in a `LayerNorm`.
    """

    def __init__(self, node_feats: int, edge_feats: int, hidden_feats: Sequence[int]) -> None:
        super().__init__()
        if not isinstance(hidden_feats, Sequence):
            raise TypeError(f"hidden_feats must list the hidden widths, not be {hidden_feats!r}")

        def network(inputs: int, outputs: int) -> nn.Sequential:
            return _mlp(nn.ReLU, inputs, *hidden_feats, outputs)[:-1].append(nn.LayerNorm(outputs))

        self.edge_mlp = network(edge_feats + 2 * node_feats, edge_feats)
        self.node_mlp = network(node_feats + edge_feats, node_feats)

    def forward(self, graph: GraphLike, feat: Features, edge_feat: Tensor) -> tuple[Tensor, Tensor]:
        graph = as_graph(graph)
        (src, dst), old = ends(graph, feat), e(edge_feat)
        new = old + self.edge_mlp(concat([old, u(src), v(dst)]))
        total, edges = update_many(graph, [(new, "sum"), (new, None)])
        return dst + self.node_mlp(torch.cat([dst, total], -1)), edges
