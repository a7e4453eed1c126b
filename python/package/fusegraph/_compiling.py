"""Tells whether `torch.compile` is reading the code, and whether it can take our operators whole."""

from collections.abc import Callable

import torch

is_compiling: Callable[[], bool] = (
    getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
)
HAS_OPERATORS = bool(torch.__version__ >= "2.8")


def _never() -> bool:
    return False


uses_operators = is_compiling if HAS_OPERATORS else _never
