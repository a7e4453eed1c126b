"""Converts tensors of edge types for the engine, once each."""

import torch
from torch import Tensor

from . import _native
from ._memo import forms_by_value, forms_of

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _convert(types: Tensor) -> _native.Types:
    if types.dtype not in _INTEGERS:
        raise TypeError(f"types must be integers, not {types.dtype}")
    if types.dim() != 1:
        raise ValueError(f"types must have one for each edge, not shape {list(types.shape)}")
    return _native.Types(types.to("cpu", torch.int64))


@torch._disable_dynamo
def as_types(types: Tensor, is_compiled: bool = False) -> _native.Types:
    """Reads `types` back from its device only if it is new, or was changed in place."""
    if not isinstance(types, Tensor):
        raise TypeError(f"types must be a torch.Tensor, not {type(types).__name__}")
    if types.layout != torch.strided or types.is_meta:
        raise TypeError(
            f"types must be dense and hold values, not {types.layout} on {types.device}"
        )
    forms = forms_by_value(types) if is_compiled else forms_of(types)
    if "types" not in forms:
        forms["types"] = _convert(types)
    return forms["types"]
