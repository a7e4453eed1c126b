"""Networks in plain PyTorch, for what neither DGL nor PyG has."""

from itertools import pairwise

import torch
from dgl import DGLGraph
from torch import Tensor, nn


def mlp(widths: list[int]) -> nn.Sequential:
    """Linear layers with a ReLU between them."""
    steps = [step for pair in pairwise(widths) for step in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*steps[:-1])


def normalised_mlp(widths: list[int]) -> nn.Sequential:
    return mlp(widths).append(nn.LayerNorm(widths[-1]))


class MeshGraphNetBlock(nn.Module):
    def __init__(self, node_feats: int, edge_feats: int, hidden_feats: list[int]) -> None:
        super().__init__()
        self.edge_mlp = normalised_mlp([edge_feats + 2 * node_feats, *hidden_feats, edge_feats])
        self.node_mlp = normalised_mlp([node_feats + edge_feats, *hidden_feats, node_feats])

    def forward(
        self, graph: DGLGraph, feat: Tensor | tuple[Tensor, Tensor], edge_feat: Tensor
    ) -> tuple[Tensor, Tensor]:
        senders, receivers = feat if isinstance(feat, tuple) else (feat, feat)
        src, dst = graph.edges()
        edges = edge_feat + self.edge_mlp(torch.cat([edge_feat, senders[src], receivers[dst]], 1))
        sums = edges.new_zeros(len(receivers), edges.shape[1]).index_add(0, dst, edges)
        return receivers + self.node_mlp(torch.cat([receivers, sums], 1)), edges
