"""Layers that give a row for each member of a batch."""

from torch import Tensor, nn

from .._convert import GraphLike, as_graph
from ..ops import attend, edge_softmax, u
from ._inputs import Activation


class GlobalAttentionPooling(nn.Module):
    """The sum of `feat_nn(h)` over each member's nodes, under the softmax of `gate_nn(h)` (Li et
    al.). Gives `[batch_size, ...]`, with zeros for a member without nodes."""

    def __init__(self, gate_nn: Activation, feat_nn: Activation | None = None) -> None:
        super().__init__()
        self.gate_nn, self.feat_nn = gate_nn, feat_nn

    def forward(
        self, graph: GraphLike, feat: Tensor, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`get_attention` adds the `[num_nodes, 1]` weights to the result."""
        members, gate = as_graph(graph)._membership(), self.gate_nn(feat)
        if gate.shape[-1] != 1:
            raise ValueError(f"gate_nn must give a last axis of 1, not shape {list(gate.shape)}")
        out = attend(members, u(gate), u(feat if self.feat_nn is None else self.feat_nn(feat)))
        return (out, edge_softmax(members, gate)) if get_attention else out
