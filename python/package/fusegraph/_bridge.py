"""Moves tensors to and from the engine, and lends it PyTorch's allocator and stream."""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native

CPU = torch.device("cpu")
_DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
_KNOWN = frozenset(_DTYPES.values())
_UNCHANGED = nullcontext()
_contexts: dict[tuple[int, ...], _native.Context] = {}
# The private call, which PyTorch's compiler uses too, saves making a `Stream` object.
_current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)


def lend(tensor: Tensor) -> object:
    """A DLPack capsule. Unlike `__dlpack__`, this makes no stream wait for another."""
    if tensor.layout != torch.strided or tensor.dtype not in _KNOWN:
        raise TypeError(f"a tensor of {tensor.dtype} with layout {tensor.layout} is not supported")
    return to_dlpack(tensor.detach().resolve_neg())


def adopt(output: "_native._Output") -> Tensor:
    """A tensor over a storage that the engine has filled."""
    storage, dtype, offset, shape = output
    tensor = torch.empty(0, dtype=_DTYPES[dtype], device=storage.device)
    return tensor.set_(storage, offset, shape)  # type: ignore[call-overload]


def selected(device: torch.device) -> AbstractContextManager[object]:
    """Restores PyTorch's current GPU afterwards, because the engine makes its own one current."""
    elsewhere = device.type == "cuda" and device.index != torch.cuda.current_device()
    return torch.cuda.device(device.index) if elsewhere else _UNCHANGED


def context(device: torch.device) -> _native.Context:
    """The engine's device for PyTorch's current stream, or its current number of threads."""
    key: tuple[int, ...]
    if device.type == "cuda":
        key = (device.index, _current_stream(device.index))
    elif device.type == "cpu":
        # A forked child cannot use its parent's threads.
        key = (-1, torch.get_num_threads(), os.getpid())
    else:
        raise ValueError(f"tensors must be on the CPU or on CUDA, not on {device}")
    known = _contexts.get(key)
    if known is not None:
        return known
    allocate = partial(torch.UntypedStorage, device=device)
    if device.type == "cpu":
        return _contexts.setdefault(key, _native.Context.cpu(key[1], allocate))
    _load_nvrtc()
    return _contexts.setdefault(key, _native.Context.cuda(key[0], key[1], allocate))


@cache
def _load_nvrtc() -> None:
    """Without a CUDA toolkit, loads the compiler that PyTorch's wheels keep off the search path."""
    with suppress(OSError):
        ctypes.CDLL("libnvrtc.so")
        return
    spec = importlib.util.find_spec("nvidia")
    major = str(torch.version.cuda).partition(".")[0]
    for folder in (spec and spec.submodule_search_locations) or []:
        for name in (f"libnvrtc-builtins.so.{major}*", f"libnvrtc.so.{major}"):
            for path in Path(folder).glob(f"*/lib/{name}"):
                ctypes.CDLL(str(path))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_native.after_fork)
