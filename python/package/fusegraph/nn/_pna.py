"""Principal neighbourhood aggregation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._convert import GraphLike, as_graph
from .._graph import Graph
from ..ops import Expr, concat, copy_v, u, update_many, v
from ._inputs import Features, edge_parts, ends

_MOMENTS = {"moment3": 3, "moment4": 4, "moment5": 5}
# The reducer that each aggregator starts from.
_REDUCERS: dict[str, Any] = {name: name for name in ("mean", "max", "min", "sum", "std")}
_REDUCERS |= {"var": "std"} | dict.fromkeys(_MOMENTS, "mean")
# The power of `log(degree + 1) / delta` that each scaler multiplies by.
_SCALERS = {"identity": 0, "amplification": 1, "attenuation": -1}


def _aggregate(graph: Graph, message: Expr, names: Sequence[str]) -> Tensor:
    """The aggregates side by side. Moments are taken about the mean, in a second visit."""
    reducers = list(dict.fromkeys(_REDUCERS[name] for name in names))
    found = dict(zip(reducers, update_many(graph, [(message, how) for how in reducers])))
    if "var" in names:
        found["var"] = found["std"].square()
    if moments := [name for name in _MOMENTS if name in names]:
        centred = message - v(found["mean"])
        means = update_many(graph, [(centred ** _MOMENTS[name], "mean") for name in moments])
        for name, mean in zip(moments, means):
            found[name] = mean.sign() * (mean.abs() + 1e-30) ** (1 / _MOMENTS[name])
    return torch.cat([found[name] for name in names], -1)


def _size_factor(graph: Graph, like: Tensor) -> Tensor | float:
    """For each node, one over the root of the number of nodes in its member of the batch."""
    if graph.batch_size == 1:
        return max(len(like), 1) ** -0.5
    members = graph._membership()
    return copy_v(members, members.in_degrees(device=like.device).to(like.dtype).rsqrt()[:, None])


class _Tower(nn.Module):
    def __init__(
        self, in_size: int, out_size: int, edge_size: int, parts: int, dropout: float
    ) -> None:
        super().__init__()
        self.M = nn.Linear(2 * in_size + edge_size, in_size)
        self.U = nn.Linear((1 + parts) * in_size, out_size)
        self.dropout, self.batchnorm = nn.Dropout(dropout), nn.BatchNorm1d(out_size)


class PNAConv(nn.Module):
    """Several aggregates, each scaled by the degree in several ways (Corso et al.).

    `aggregators` are among `mean`, `max`, `min`, `sum`, `std`, `var` and `moment3` to `moment5`,
    and `scalers` among `identity`, `amplification` and `attenuation`. `delta` is the mean of
    `log(degree + 1)` over the training set. Gives `[num_dst, out_size]`.
    """

    def __init__(
        self,
        in_size: int,
        out_size: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        delta: float,
        dropout: float = 0.0,
        num_towers: int = 1,
        edge_feat_size: int = 0,
        residual: bool = True,
    ) -> None:
        super().__init__()
        for what, given, known in (
            ("aggregators", aggregators, list(_REDUCERS)),
            ("scalers", scalers, list(_SCALERS)),
        ):
            if not given or any(name not in known for name in given):
                raise ValueError(f"{what} must list one or more of {known}, not {given!r}")
        if num_towers < 1 or in_size % num_towers or out_size % num_towers:
            raise ValueError(
                f"{num_towers} towers do not divide the sizes {in_size} and {out_size}"
            )
        if not delta > 0 and set(scalers) != {"identity"}:
            raise ValueError(f"delta must be positive, not {delta}")
        self.in_size, self.out_size, self.edge_feat_size = in_size, out_size, edge_feat_size
        self.aggregators, self.scalers, self.delta = list(aggregators), list(scalers), delta
        self.residual = residual and in_size == out_size
        sizes = (in_size // num_towers, out_size // num_towers, edge_feat_size)
        parts = len(aggregators) * len(scalers)
        self.towers = nn.ModuleList(_Tower(*sizes, parts, dropout) for _ in range(num_towers))
        self.mixing_layer = nn.Sequential(nn.Linear(out_size, out_size), nn.LeakyReLU())

    def forward(
        self, graph: GraphLike, node_feat: Features, edge_feat: Tensor | None = None
    ) -> Tensor:
        graph = as_graph(graph)
        (src, dst), more = ends(graph, node_feat), edge_parts(edge_feat, self.edge_feat_size)
        sources, destinations = (own.tensor_split(len(self.towers), -1) for own in (src, dst))
        aggregates = [
            _aggregate(graph, tower.M(concat([u(left), v(right), *more])), self.aggregators)
            for tower, left, right in zip(self.towers, sources, destinations)
        ]
        # A node without in-edges has aggregates of zero, which any finite scale leaves so.
        degrees = graph.in_degrees(device=dst.device).clamp(min=1).to(aggregates[0].dtype)
        scale, factor = degrees.log1p()[:, None] / self.delta, _size_factor(graph, aggregates[0])
        powers, outputs = [_SCALERS[name] for name in self.scalers], []
        for tower, own, found in zip(self.towers, destinations, aggregates):
            scaled = [found * scale**power if power else found for power in powers]
            outputs.append(
                tower.dropout(tower.batchnorm(tower.U(torch.cat([own, *scaled], -1)) * factor))
            )
        out = self.mixing_layer(torch.cat(outputs, -1))
        return out + dst if self.residual else out
