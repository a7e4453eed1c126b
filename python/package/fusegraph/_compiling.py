"""Tells whether `torch.compile` is reading the code, and whether it can take our operators."""

from collections.abc import Callable

import torch

is_compiling: Callable[[], bool] = (
    getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
)
HAS_OPERATORS = bool(torch.__version__ >= "2.8")


def _one_graph_needs_pytorch_2_8() -> None:
    """With `fullgraph=True`, an older compiler names this function in its error."""


# Makes the compiler break its graph there, and does not import it.
_one_graph_needs_pytorch_2_8._torchdynamo_disable = True  # type: ignore[attr-defined]


def _never() -> bool:
    if is_compiling():
        _one_graph_needs_pytorch_2_8()
    return False


uses_operators = is_compiling if HAS_OPERATORS else _never
