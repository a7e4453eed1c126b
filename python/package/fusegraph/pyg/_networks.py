"""PyG's layers with a network on each edge."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch import nn as modules

from ..nn._linear import linear, sized
from ..ops import concat, e, u, v
from ._aggregation import DegreeScalerAggregation
from ._base import Conv, both, traced


class EdgeConv(Conv):
    """The aggregate of `nn([x_i, x_j - x_i])` (Wang et al.)."""

    def __init__(self, nn: Callable[[Tensor], Tensor], aggr: str = "max", **kwargs: Any) -> None:
        super().__init__(aggr, **kwargs)
        self.nn = nn
        self.reset_parameters()

    def forward(self, x: Tensor | tuple[Tensor, Tensor], edge_index: Tensor) -> Tensor:
        pair: Any = both(x)
        graph = self._graph(edge_index, pair, None)
        sent, own = (self._by_node(rows) for rows in pair)
        given = concat([v(own), u(sent) - v(own)])
        return self._aggregate(graph, traced(self._entry, graph, self.nn, given))


def _activation(act: Any, options: Mapping[str, Any]) -> Any:
    if not isinstance(act, str):
        return act
    name = act.lower().replace("_", "").replace("-", "").replace(" ", "")
    known = {own.lower(): own for own in modules.modules.activation.__all__} | {"swish": "SiLU"}
    if name not in known:
        raise ValueError(f"there is no activation {act!r}")
    return getattr(modules, known[name])(**options)


class PNAConv(Conv):
    """Several aggregates, each scaled by the degree in several ways (Corso et al.).

    `deg` is the histogram of the training set's in-degrees, as from `get_degree_histogram`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        deg: Tensor,
        edge_dim: int | None = None,
        towers: int = 1,
        pre_layers: int = 1,
        post_layers: int = 1,
        divide_input: bool = False,
        act: str | Callable[[Tensor], Tensor] | None = "relu",
        act_kwargs: Mapping[str, Any] | None = None,
        train_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            DegreeScalerAggregation(aggregators, scalers, deg, train_norm), node_dim=0, **kwargs
        )
        if out_channels % towers or (divide_input and in_channels % towers):
            raise ValueError(f"{towers} towers do not divide {in_channels} and {out_channels}")
        self.in_channels, self.out_channels, self.edge_dim = in_channels, out_channels, edge_dim
        self.towers, self.divide_input = towers, divide_input
        self.F_in = in_channels // towers if divide_input else in_channels
        self.F_out = out_channels // towers

        def network(inputs: int, width: int, depth: int) -> modules.Module:
            layers: list[modules.Module] = [linear(inputs, width)]
            for _ in range(depth - 1):
                layers += [_activation(act, act_kwargs or {}), linear(width, width)]
            return modules.Sequential(*layers)

        if edge_dim is not None:
            self.edge_encoder = linear(edge_dim, self.F_in)
        before, after = 3 if edge_dim else 2, len(aggregators) * len(scalers) + 1
        self.pre_nns, self.post_nns = (
            modules.ModuleList(network(parts * self.F_in, width, depth) for _ in range(towers))
            for parts, width, depth in (
                (before, self.F_in, pre_layers),
                (after, self.F_out, post_layers),
            )
        )
        self.lin = linear(out_channels, out_channels)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        graph = self._graph(edge_index, (x, x), None)
        parts = x.tensor_split(self.towers, -1) if self.divide_input else [x] * self.towers
        more = [] if edge_attr is None else [sized(self.edge_encoder, edge_attr)(e(edge_attr))]
        outputs = []
        for own, before, after in zip(parts, self.pre_nns, self.post_nns):
            message = traced(self._entry, graph, before, concat([v(own), u(own), *more]))
            outputs.append(after(torch.cat([own, self._aggregate(graph, message)], -1)))
        return self.lin(torch.cat(outputs, -1))

    @staticmethod
    def get_degree_histogram(loader: Iterable[Any]) -> Tensor:
        """How many nodes of the loader's graphs have each in-degree."""
        degrees = [data.edge_index[1].bincount(minlength=data.num_nodes) for data in loader]
        return torch.cat(degrees).bincount() if degrees else torch.zeros(1, dtype=torch.int64)
