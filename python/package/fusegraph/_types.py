"""Converts tensors of edge types for the engine, once each."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from . import _native

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
# For each living tensor, its state when it was converted, and the result.
_converted = WeakIdKeyDictionary()


def _convert(types: Tensor) -> _native.Types:
    if types.dtype not in _INTEGERS:
        raise TypeError(f"types must be integers, not {types.dtype}")
    if types.dim() != 1:
        raise ValueError(f"types must have one for each edge, not shape {list(types.shape)}")
    return _native.Types(types.to("cpu", torch.int64))


@torch._disable_dynamo
def as_types(types: Tensor) -> _native.Types:
    """Reads `types` back from its device only if it is new, or was changed in place."""
    if not isinstance(types, Tensor):
        raise TypeError(f"types must be a torch.Tensor, not {type(types).__name__}")
    if types.layout != torch.strided or types.is_meta:
        raise TypeError(
            f"types must be dense and hold values, not {types.layout} on {types.device}"
        )
    # Such a tensor has no version, so a change would go unnoticed.
    if types.is_inference():
        return _convert(types)
    state = (types._version, types.data_ptr(), types.shape)
    known = _converted.get(types)
    if known is None or known[0] != state:
        known = _converted[types] = (state, _convert(types))
    return known[1]
