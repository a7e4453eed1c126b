"""PyG's aggregations, as the engine's reducers. `accelerate` and the layers here share them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._graph import Graph

Reduce = Callable[[list[str]], Sequence[Tensor]]
"""Gives a message's reduction by each of some distinct reducers."""

_REDUCERS = {name: name for name in ("sum", "mean", "max", "min", "std")} | {"var": "std"}
_SCALERS = ("identity", "amplification", "attenuation", "linear", "inverse_linear")
# PyG takes a smaller deviation for zero.
_LEAST_DEVIATION = math.sqrt(1e-5)


class Aggregation(nn.Module):
    """One or several of the engine's reducers, side by side."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = list(names)

    def get_out_channels(self, in_channels: int) -> int:
        return in_channels * len(self.names)

    def extra_repr(self) -> str:
        return ", ".join(self.names)


class DegreeScalerAggregation(nn.Module):
    """The aggregates, each scaled by the degree in several ways."""

    avg_deg_lin: Tensor
    avg_deg_log: Tensor

    def __init__(self, aggr: Any, scaler: Sequence[str], deg: Tensor, train_norm: bool) -> None:
        super().__init__()
        self.aggr, self.scaler = resolve(aggr), [scaler] if isinstance(scaler, str) else scaler
        if unknown := [name for name in self.scaler if name not in _SCALERS]:
            raise ValueError(f"a scaler must be one of {_SCALERS}, not {unknown[0]!r}")
        shares = deg.cpu().float() / int(deg.sum())
        degrees = torch.arange(len(shares), device="cpu")
        self._means = float((degrees * shares).sum()), float(((degrees + 1).log() * shares).sum())
        for name, mean in zip(("avg_deg_lin", "avg_deg_log"), self._means):
            if train_norm:
                self.register_parameter(name, nn.Parameter(torch.tensor([mean])))
            else:
                self.register_buffer(name, torch.tensor([mean]))

    def reset_parameters(self) -> None:
        for tensor, mean in zip((self.avg_deg_lin, self.avg_deg_log), self._means):
            nn.init.constant_(tensor, mean)


def resolve(aggr: Any, aggr_kwargs: Mapping[str, Any] | None = None) -> nn.Module:
    """The module for a layer's `aggr`. One that the engine lacks is PyG's own."""
    if isinstance(aggr, nn.Module):
        return aggr
    names = list(aggr) if isinstance(aggr, list | tuple) else [aggr]
    names = ["sum" if name == "add" else name for name in names]
    if names and not aggr_kwargs and all(isinstance(n, str) and n in _REDUCERS for n in names):
        return Aggregation(names)
    try:
        from torch_geometric.nn.resolver import aggregation_resolver
    except ImportError:
        raise ValueError(
            f"without PyG, aggr must be among {list(_REDUCERS)} with no aggr_kwargs, not {aggr!r}"
        ) from None
    return aggregation_resolver(aggr, **(aggr_kwargs or {}))


def _kind(module: Any) -> str:
    """The class's name, if it is PyG's or ours, and not one that a user derived."""
    is_known = type(module).__module__.startswith(("torch_geometric.nn.aggr", __name__))
    return type(module).__name__ if is_known else ""


def names_of(module: Any) -> list[str] | None:
    """What the module computes, or `None` if the engine's reducers do not give that."""
    kind = _kind(module)
    if isinstance(module, Aggregation):
        return module.names
    if kind == "DegreeScalerAggregation":
        return names_of(module.aggr)
    if kind == "MultiAggregation":
        parts = [
            None if hasattr(own, "aggrs") or hasattr(own, "aggr") else names_of(own)
            for own in module.aggrs
        ]
        return [own[0] for own in parts if own] if all(parts) else None
    name = kind.removesuffix("Aggregation").lower()
    is_partial = getattr(getattr(module, "var_aggr", module), "semi_grad", False)
    return [name] if name in _REDUCERS and not is_partial else None


def _scaled(module: Any, graph: Graph, found: Tensor) -> Tensor:
    counts = graph.in_degrees(device=found.device).to(found.dtype)
    counts = counts.view(-1, *[1] * (found.dim() - 1))
    factors: dict[str, Callable[[], Tensor]] = {
        "amplification": lambda: counts.log1p() / module.avg_deg_log,
        "attenuation": lambda: module.avg_deg_log / counts.clamp(min=1).log1p(),
        "linear": lambda: counts / module.avg_deg_lin,
        "inverse_linear": lambda: module.avg_deg_lin / counts.clamp(min=1),
    }
    if unknown := [name for name in module.scaler if name not in _SCALERS]:
        raise ValueError(f"a scaler must be one of {_SCALERS}, not {unknown[0]!r}")
    return torch.cat(
        [found if s == "identity" else found * factors[s]() for s in module.scaler], -1
    )


def aggregate(module: Any, graph: Graph, reduce: Reduce) -> Tensor:
    """For a module that has `names_of`."""
    if _kind(module) == "DegreeScalerAggregation":
        return _scaled(module, graph, aggregate(module.aggr, graph, reduce))
    names = names_of(module) or []
    reducers = list(dict.fromkeys(_REDUCERS[name] for name in names))
    found = dict(zip(reducers, reduce(reducers)))
    if "var" in names:
        found["var"] = found["std"].square()
    if "std" in names:
        found["std"] = found["std"] * (found["std"] > _LEAST_DEVIATION)
    parts = [found[name] for name in names]
    if hasattr(module, "combine"):
        return module.combine(parts)
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)
