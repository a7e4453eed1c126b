"""The one autograd function behind every operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._bridge import adopt, context, lend, selected
from ._expr import Expr, flatten

# The tasks whose backward pass reads their output.
_SOFTMAX = ("attend", "src", "dst")
_HALF = (torch.float16, torch.bfloat16)


class FusedMessages(torch.autograd.Function):
    """The engine's tape rides on an empty saved tensor, so PyTorch frees it with the others.

    Where hooks such as checkpointing replace that tensor, backward makes the tape again.
    """

    @staticmethod
    def forward(
        ctx: Any, structure: _native.Structure, program: "_native._Program", *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, recording = _forward(structure, program, tensors, ctx.needs_input_grad[2:])
        carrier = torch.empty(0, device="cpu")
        vars(carrier)["recording"] = recording
        ctx.call = (structure, program, len(tensors))
        ctx.set_materialize_grads(False)
        # Saving the tensors that the tape reads makes PyTorch notice a change in place.
        ctx.save_for_backward(carrier, *tensors, *(outputs if program[0] in _SOFTMAX else ()))
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("fusegraph has no second derivatives, so no create_graph=True")
        structure, program, count = ctx.call
        carrier, *saved = ctx.saved_tensors
        wanted, device = ctx.needs_input_grad[2:], saved[0].device
        recording = getattr(carrier, "recording", None)
        with selected(device):
            if recording is None or recording.context is not context(device):
                _, recording = _forward(structure, program, saved[:count], wanted)
            capsules = [None if grad is None else lend(grad) for grad in upstream]
            gradients = map(adopt, recording.backward(capsules))
        return (None, None, *[next(gradients) if own else None for own in wanted])


def _forward(
    structure: _native.Structure,
    program: "_native._Program",
    tensors: Sequence[Tensor],
    wanted: Sequence[bool],
) -> tuple[tuple[Tensor, ...], _native.Recording]:
    device = tensors[0].device
    with selected(device):
        place, capsules = context(device), [lend(tensor) for tensor in tensors]
        outputs, recording = _native.run(place, structure, program, capsules, wanted)
    return tuple(map(adopt, outputs)), recording


def _autocasts(device: torch.device) -> bool:
    if torch.__version__ >= "2.4":
        return torch.is_autocast_enabled(device.type)  # type: ignore[call-arg, unused-ignore]
    return torch.is_autocast_enabled() if device.type == "cuda" else torch.is_autocast_cpu_enabled()


def run(
    task: str, structure: _native.Structure, relations: Sequence[int], *roots: Expr | float
) -> tuple[Tensor, ...]:
    """The result of `task` on each relation."""
    steps, arguments, tensors = flatten(roots)
    if not tensors:
        raise ValueError("the expression reads no tensor, so it has no type and no device")
    device = tensors[0].device
    for index, tensor in enumerate(tensors):
        if tensor.device != device:
            raise ValueError(f"one tensor is on {device} and another on {tensor.device}")
        if tensor.dtype in _HALF:
            if not _autocasts(device):
                raise TypeError(f"needs float32 or float64 outside autocast, not {tensor.dtype}")
            tensors[index] = tensor.float()
    program = (task, relations, steps, arguments)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return FusedMessages.apply(structure, program, *tensors)
    return _forward(structure, program, tensors, [False] * len(tensors))[0]
