"""Lets a tensor stand for a Python object, since only tensors pass through a compiled graph."""

from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor


class _Holder(bytearray):
    """The memory of a handle, which keeps the object alive for as long as the handle is."""

    value: Any


_numbers = count(1)
_by_number: WeakValueDictionary[int, _Holder] = WeakValueDictionary()
_by_address: WeakValueDictionary[int, _Holder] = WeakValueDictionary()


def _hold(value: object, number: int) -> tuple[_Holder, Tensor]:
    holder = _Holder(number.to_bytes(8, "little"))
    holder.value = value
    if not torch.is_inference_mode_enabled():
        return holder, torch.frombuffer(holder, dtype=torch.int64)
    # Backward could not save a tensor of inference mode.
    with torch.inference_mode(False):
        return _hold(value, number)


def numbered(value: object) -> Tensor:
    """A handle whose copies also find the object, while the first one lives."""
    number = next(_numbers)
    _by_number[number], handle = _hold(value, number)
    return handle


def by_number(handle: Tensor) -> Any:
    holder = _by_number.get(int(handle))
    if holder is None:
        raise RuntimeError("a compiled function was given a graph that no longer exists")
    return holder.value


def anonymous(value: object) -> Tensor:
    """A handle that holds zero, so that equal calls of an operator give equal results."""
    holder, handle = _hold(value, 0)
    _by_address[handle.data_ptr()] = holder
    return handle


def by_address(handle: Tensor) -> Any:
    """`None` for a copy."""
    holder = _by_address.get(handle.data_ptr())
    return None if holder is None else holder.value
