"""The one autograd function behind every operation."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _native
from ._bridge import context, selected

_HALF = (torch.float16, torch.bfloat16)
_AUTOCAST_BY_NAME = torch.__version__ >= "2.4"
_is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling


class FusedMessages(torch.autograd.Function):
    """The engine's tape rides on an empty saved tensor, so PyTorch frees it with the others.

    Backward makes the tape again where hooks such as checkpointing replace that tensor, and where
    memory that the tape reads has moved, as a parameter's does under FSDP.
    """

    @staticmethod
    def forward(
        ctx: Any, place: _native.Context, call: "_native._Call", *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, recording = _native.run(place, call, tensors, ctx.needs_input_grad[2:])
        # On the tensors' device, so that a hook which offloads them lets go of the tape too.
        carrier = torch.empty(0, device=tensors[0].device)
        vars(carrier)["recording"] = recording
        ctx.call = call
        ctx.set_materialize_grads(False)
        # Saving the tensors that the tape reads makes PyTorch notice a change in place.
        ctx.save_for_backward(carrier, *tensors, *(outputs if call[0].reads_outputs else ()))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("fusegraph has no second derivatives, so no create_graph=True")
        if forward_ad._current_level >= 0:
            _refuse_tangents(upstream)
        carrier, *saved = ctx.saved_tensors
        recording, device = getattr(carrier, "recording", None), saved[0].device
        with selected(device):
            place = context(device)
            gradients = recording and recording.backward(place, saved, upstream)
            if gradients is None:
                wanted = ctx.needs_input_grad[2:]
                _, recording = _native.run(place, ctx.call, saved[: len(wanted)], wanted)
                gradients = recording.backward(place, saved, upstream)
        if gradients is None:
            raise RuntimeError("another thread moved a saved tensor's storage during backward")
        return (None, None, *gradients)


# What `Function.apply` calls once it has found no `torch.func` transform.
_apply = super(torch.autograd.Function, FusedMessages).apply  # type: ignore[misc]


def _refuse_tangents(tensors: Iterable[Tensor | None]) -> None:
    if any(t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors):
        raise NotImplementedError("fusegraph has no forward-mode derivatives; use backward")


def _autocasts(device: torch.device) -> bool:
    if _AUTOCAST_BY_NAME:
        return torch.is_autocast_enabled(device.type)  # type: ignore[call-arg, unused-ignore]
    return torch.is_autocast_enabled() if device.type == "cuda" else torch.is_autocast_cpu_enabled()


def _widen(tensor: Tensor, device: torch.device) -> Tensor:
    if not _autocasts(device):
        raise TypeError(f"needs float32 or float64 outside autocast, not {tensor.dtype}")
    return tensor.float()


def explain(call: "_native._Call", tensors: list[Tensor]) -> _native.Plan:
    """The plan that `run` would follow now, under the same autocast and gradient modes."""
    device = tensors[0].device
    tensors = [_widen(own, device) if own.dtype in _HALF else own for own in tensors]
    wanted = [own.requires_grad and torch.is_grad_enabled() for own in tensors]
    with selected(device):
        return _native.explain(context(device), call, tensors, wanted)


def run(call: "_native._Call", tensors: list[Tensor]) -> Sequence[Tensor]:
    """The call's result for each relation or message. 16-bit `tensors` are replaced in the list."""
    if _is_compiling():
        return _run_outside_compiler(call, tensors)
    device, tracked, seeds = tensors[0].device, False, call[3]
    for index, tensor in enumerate(tensors):
        tracked |= tensor.requires_grad
        if tensor.dtype in _HALF:
            tensors[index] = _widen(tensor, device)
    if forward_ad._current_level >= 0:
        _refuse_tangents(tensors)
    with selected(device):
        place = context(device)
        if seeds and device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "fusegraph's dropout cannot be captured in a CUDA graph, because every replay "
                "would repeat one mask; set it to 0, or leave this call out of the capture"
            )
        if tracked and torch.is_grad_enabled():
            transformed = torch._C._are_functorch_transforms_active()
            return (FusedMessages.apply if transformed else _apply)(place, call, *tensors)
        return _native.run(place, call, tensors, [False] * len(tensors))[0]


# `torch.compile` breaks its graph here. Unlike the public decorator, this does not import it.
_run_outside_compiler = torch._disable_dynamo(run)
