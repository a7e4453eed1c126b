"""EdgeConv, and its batch normalisation over edges that are never stored."""

from typing import Any

import torch
from torch import Tensor, nn

from .._convert import GraphLike
from .._graph import Graph
from .._trace.edges import batch_statistics
from ..ops import Expr, shared, u, update_all, v
from ._inputs import DegreeChecked, Features, ends


def _statistics(graph: Graph, value: Expr, norm: Any) -> tuple[Tensor, Tensor]:
    """The mean and the variance that `norm` would use. Updates its running ones as it would."""
    count = graph.num_edges()
    if not norm.training or count == 0:
        return norm.running_mean, norm.running_var
    if (kind := type(norm)) is not nn.BatchNorm1d:
        raise TypeError(f"EdgeConv trains only a BatchNorm1d, not a {kind.__name__}")
    mean, variance = batch_statistics(graph, value)
    with torch.no_grad():
        norm.num_batches_tracked += 1
        rate = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        norm.running_mean.lerp_(mean.to(norm.running_mean), rate)
        norm.running_var.lerp_(variance.to(norm.running_var) * (count / (count - 1)), rate)
    return mean, variance


class EdgeConv(DegreeChecked):
    """The largest `theta(h_v - h_u) + phi(h_v)` (Wang et al.). Gives `[num_dst, out_feat]`."""

    def __init__(
        self,
        in_feat: int,
        out_feat: int,
        batch_norm: bool = False,
        allow_zero_in_degree: bool = True,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.theta, self.phi = nn.Linear(in_feat, out_feat), nn.Linear(in_feat, out_feat)
        self.batch_norm = batch_norm
        if batch_norm:
            self.bn = nn.BatchNorm1d(out_feat)

    def forward(self, g: GraphLike, feat: Features) -> Tensor:
        g = self._checked(g)
        src, dst = ends(g, feat)
        message = self.theta(v(dst) - u(src)) + v(self.phi(dst))
        if self.batch_norm:
            mean, variance = _statistics(g, message, self.bn)
            scale = self.bn.weight * (variance + self.bn.eps).rsqrt()
            message = (message - shared(mean)) * shared(scale) + shared(self.bn.bias)
        return update_all(g, message, "max")
