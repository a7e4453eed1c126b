"""The one autograd function behind every operation."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _native
from ._bridge import context, selected
from ._compiling import is_compiling

_HALF = (torch.float16, torch.bfloat16)
_PLAIN: "_native._Mode" = (None, ())
_AUTOCAST_BY_NAME = torch.__version__ >= "2.4"


class FusedMessages(torch.autograd.Function):
    """The engine's tape rides on an empty saved tensor, so PyTorch frees it with the others.

    Backward makes the tape again where hooks such as checkpointing replace that tensor, and where
    memory that the tape reads has moved, as a parameter's does under FSDP.

    With `create_graph`, backward is this function too, on a call with one more differentiation.
    """

    @staticmethod
    def forward(
        ctx: Any,
        place: _native.Context,
        call: "_native._Call",
        mode: "_native._Mode",
        *tensors: Tensor,
    ) -> tuple[Tensor, ...]:
        outputs, recording = _native.run(place, call, tensors, ctx.needs_input_grad[3:], mode)
        # On the tensors' device, so that a hook which offloads them lets go of the tape too.
        carrier = torch.empty(0, device=tensors[0].device)
        vars(carrier)["recording"] = recording
        ctx.call, ctx.mode, ctx.is_selective = call, mode, bool(mode[1])
        ctx.set_materialize_grads(False)
        # Saving the tensors that the tape reads makes PyTorch notice a change in place.
        reads_outputs = call[0].reads_outputs and not mode[1]
        ctx.save_for_backward(carrier, *tensors, *(outputs if reads_outputs else ()))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        if forward_ad._current_level >= 0:
            _refuse_tangents(upstream)
        carrier, *saved = ctx.saved_tensors
        wanted, differentiable = ctx.needs_input_grad[3:], torch.is_grad_enabled()
        # Forces are asked of the positions alone, and their loss's gradient of the weights alone.
        ctx.is_selective |= differentiable
        if ctx.is_selective:
            nodes = (edge[0] for edge in ctx.next_functions)
            wanted = tuple(own and _is_asked(node) for own, node in zip(wanted, nodes, strict=True))
        with selected(saved[0].device):
            place = context(saved[0].device)
            if differentiable:
                order = (tuple(own is not None for own in upstream), wanted)
                tensors = saved[: len(wanted)] + [own for own in upstream if own is not None]
                mode = (ctx.mode[0], (*ctx.mode[1], order))
                found = iter(_apply(place, ctx.call, mode, *tensors) if any(wanted) else ())
                return (None, None, None, *(next(found) if own else None for own in wanted))
            recording = getattr(carrier, "recording", None)
            found = gradients(place, ctx.call, ctx.mode, recording, saved, upstream, wanted)
        return (None, None, None, *found)


def gradients(
    place: _native.Context,
    call: "_native._Call",
    mode: "_native._Mode",
    recording: _native.Recording | None,
    saved: Sequence[Tensor],
    upstream: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> Sequence[Tensor | None]:
    """From the recording if it can still be used, and else from a new one."""
    found = recording and recording.backward(place, saved, upstream, wanted)
    if found is None:
        _, recording = _native.run(place, call, saved[: len(wanted)], wanted, mode)
        found = recording.backward(place, saved, upstream, wanted)
    if found is None:
        raise RuntimeError("another thread moved a saved tensor's storage during backward")
    return found


def _is_asked(node: Any) -> bool:
    """Whether the running backward pass needs the gradient that goes to `node`."""
    try:
        return bool(torch._C._will_engine_execute_node(node))  # type: ignore[attr-defined, unused-ignore]
    except RuntimeError:
        # It refuses to answer for a leaf that `autograd.grad` was given.
        return True


# What `Function.apply` calls once it has found no `torch.func` transform.
_apply = super(torch.autograd.Function, FusedMessages).apply  # type: ignore[misc]


def _refuse_tangents(tensors: Iterable[Tensor | None]) -> None:
    if any(t is not None and forward_ad.unpack_dual(t).tangent is not None for t in tensors):
        raise NotImplementedError("fusegraph has no forward-mode derivatives; use backward")


def autocast_type(device: torch.device) -> torch.dtype | None:
    if _AUTOCAST_BY_NAME:
        if torch.is_autocast_enabled(device.type):  # type: ignore[call-arg, unused-ignore]
            return torch.get_autocast_dtype(device.type)  # type: ignore[attr-defined, unused-ignore]
    elif device.type == "cuda":
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    elif torch.is_autocast_cpu_enabled():
        return torch.get_autocast_cpu_dtype()
    return None


def mode_of(tensors: list[Tensor]) -> "_native._Mode":
    """Under autocast, tensors of the other 16-bit type are replaced in the list."""
    if not is_compiling() and not torch._C._is_any_autocast_enabled():
        return _PLAIN
    dtype = autocast_type(tensors[0].device)
    # As in PyTorch, float64 stays as it is.
    if dtype not in _HALF or any(own.dtype == torch.float64 for own in tensors):
        return _PLAIN
    tensors[:] = [own.to(dtype) if own.dtype in _HALF else own for own in tensors]
    return dtype, ()


def explain(call: "_native._Call", tensors: list[Tensor]) -> _native.Plan:
    """The plan that `run` would follow now, under the same autocast and gradient modes."""
    device = tensors[0].device
    with selected(device):
        mode = mode_of(tensors)
        wanted = [own.requires_grad and torch.is_grad_enabled() for own in tensors]
        return _native.explain(context(device), call, tensors, wanted, mode)


def refuse_captured_dropout(call: "_native._Call", device: torch.device) -> None:
    if call[3] and device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "fusegraph's dropout cannot be captured in a CUDA graph, because every replay "
            "would repeat one mask; set it to 0, or leave this call out of the capture"
        )


def _by_operator(call: Any, tensors: list[Tensor]) -> Sequence[Tensor]:
    program, others, relations, *rest = call
    autocast = mode_of(tensors)[0]
    wanted = [own.requires_grad and torch.is_grad_enabled() for own in tensors]
    settings = (program, *rest, relations, autocast, wanted)
    return torch.ops.fusegraph.messages(tensors, others, *settings)[:-1]


def run(call: "_native._Call", tensors: list[Tensor]) -> Sequence[Tensor]:
    """The call's result for each relation or message. `_operators.write` makes calls of text."""
    if isinstance(call[0], str):
        return _by_operator(call, tensors)
    if is_compiling():
        return _run_outside_compiler(call, tensors)
    device, tracked = tensors[0].device, False
    for tensor in tensors:
        tracked |= tensor.requires_grad
    if forward_ad._current_level >= 0:
        _refuse_tangents(tensors)
    with selected(device):
        place, mode = context(device), mode_of(tensors)
        refuse_captured_dropout(call, device)
        if tracked and torch.is_grad_enabled():
            transformed = torch._C._are_functorch_transforms_active()
            return (FusedMessages.apply if transformed else _apply)(place, call, mode, *tensors)
        return _native.run(place, call, tensors, [False] * len(tensors), mode)[0]


# `torch.compile` breaks its graph here. Unlike the public decorator, this does not import it.
_run_outside_compiler = torch._disable_dynamo(run)
