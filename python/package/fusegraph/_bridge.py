"""Lends the engine PyTorch's allocator and stream."""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path

import torch

from . import _native

CPU = torch.device("cpu")
_UNCHANGED = nullcontext()
_PROXY = torch._C._TorchDispatchModeKey.PROXY
_contexts: dict[tuple[int, ...], _native.Context] = {}
# The private call, which PyTorch's compiler uses too, saves making a `Stream` object.
_current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)
_current_gpu: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
# From 2.9 on, the older setting may not be read once the newer one has been written.
_precision = getattr(torch._C, "_get_fp32_precision_getter", None)


def _allows_tf32() -> bool:
    if _precision:
        return bool(_precision("cuda", "matmul") == "tf32")
    return torch._C._get_cublas_allow_tf32()


@cache
def _gpu(device: torch.device) -> int | None:
    """The number of a tensor's GPU; `None` for the CPU. The cache is quicker than `type`."""
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"tensors must be on the CPU or on CUDA, not on {device}")
    return device.index if device.type == "cuda" else None


def selected(device: torch.device) -> AbstractContextManager[object]:
    """Restores PyTorch's current GPU afterwards, because the engine makes its own one current."""
    gpu = _gpu(device)
    return _UNCHANGED if gpu is None or gpu == _current_gpu() else torch.cuda.device(gpu)


def context(device: torch.device) -> _native.Context:
    """The engine's device for PyTorch's current stream, or its current number of threads.

    Every tensor that the engine makes needs one, so tracers are refused here: they would record
    only that an empty tensor was made.
    """
    if torch._C._is_tracing() or torch._C._get_dispatch_mode(_PROXY) is not None:
        raise RuntimeError(
            "torch.jit.trace and make_fx cannot record fusegraph's operations, which run outside "
            "PyTorch's dispatcher; call the model directly"
        )
    gpu = _gpu(device)
    # A forked child cannot use its parent's threads.
    key = (-1, torch.get_num_threads(), os.getpid()) if gpu is None else (gpu, _current_stream(gpu))
    known = _contexts.get(key) or _contexts.setdefault(key, _open(device, key))
    if gpu is not None:
        known.allow_tf32(_allows_tf32())
    return known


def _open(device: torch.device, key: tuple[int, ...]) -> _native.Context:
    allocate = partial(torch.UntypedStorage, device=device)
    if device.type == "cpu":
        return _native.Context.cpu(key[1], allocate)
    _load_nvrtc()
    return _native.Context.cuda(key[0], key[1], allocate)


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
