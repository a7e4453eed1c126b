"""Turns expressions into the engine's programs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._expr import Expr, as_expr
from ._types import as_types

Roots = Iterable[Expr | float]


def translate(
    task: str, roots: Roots, given: Sequence[Tensor] = (), views: Sequence["_native._View"] = ()
) -> tuple[_native.Program, list[Tensor], list[int]]:
    """The program, each tensor that it reads once, starting with `given`, and its dropout seeds."""
    expressions = [as_expr(root) for root in roots]
    steps: list[_native._Step] = []
    tensors, seeds = list(given), []
    numbers = {id(tensor): index for index, tensor in enumerate(given)}
    # A loop, since a recursive closure is a cycle that would hold the tensors until collected.
    pending = expressions[::-1]
    while pending:
        node = pending.pop()
        if id(node) in numbers:
            continue
        children: list[Any] = [numbers.get(id(child)) for child in node._children]
        if None in children:
            pending += [node, *reversed(node._children)]
            continue
        reads = []
        for tensor in node._tensors:
            reads.append(numbers.setdefault(id(tensor), len(tensors)))
            if reads[-1] == len(tensors):
                tensors.append(tensor)
        setting: Any = node._setting
        if node._name == "dropout":
            setting, seed = setting
            seeds.append(int(seed))
        elif node._name == "lookup" and isinstance(setting, Tensor):
            # The expression was written in a compiled function.
            setting = as_types(setting)
        numbers[id(node)] = len(steps)
        steps.append((node._name, children, reads, setting))
    if not tensors:
        raise ValueError("the expression reads no tensor, so it has no type and no device")
    arguments = [numbers[id(root)] for root in expressions]
    return _native.Program(task, steps, arguments, views), tensors, seeds


def template(
    task: str, write: Callable[..., Roots], count: int, views: Sequence["_native._View"] = ()
) -> _native.Program:
    """The program that `write` makes of any `count` tensors, which a call gives in that order."""
    blanks = [torch.empty(0, device="meta") for _ in range(count)]
    return translate(task, write(*blanks), blanks, views)[0]
