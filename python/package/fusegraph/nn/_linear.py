"""Linear layers as PyG has them: drawn its way, and sized by their first input if given -1."""

import math
from typing import Any

from torch import Tensor, nn


def glorot(weight: Tensor | None) -> None:
    if weight is not None:
        bound = math.sqrt(6 / (weight.shape[-2] + weight.shape[-1]))
        nn.init.uniform_(weight, -bound, bound)


class GlorotLinear(nn.Linear):
    def reset_parameters(self) -> None:
        if not nn.parameter.is_lazy(self.weight) and self.weight.numel():
            super().reset_parameters()
            glorot(self.weight)


class _LazyGlorot(nn.LazyLinear, GlorotLinear):
    cls_to_become: Any = GlorotLinear


def linear(inputs: int, outputs: int, bias: bool = True, is_glorot: bool = False) -> nn.Linear:
    if inputs <= 0:
        return (_LazyGlorot if is_glorot else nn.LazyLinear)(outputs, bias)
    return (GlorotLinear if is_glorot else nn.Linear)(inputs, outputs, bias)


def sized(layer: Any, rows: Tensor) -> Any:
    """The layer, with a weight that fits `rows` if it had none yet."""
    if isinstance(layer.weight, nn.UninitializedParameter):
        layer(rows[:0])
    return layer


def reset(module: Any) -> None:
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()
    elif isinstance(module, nn.Module):
        for child in module.children():
            reset(child)
