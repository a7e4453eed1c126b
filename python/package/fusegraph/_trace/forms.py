"""An expression apart from its tensors, so that it can be made again from others."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from .._axes import LEAVES
from .._expr import Expr
from .._printing import steps_of
from .._shapes import shape_of

Step = tuple[str, tuple[int, ...], tuple[int, ...], Any, tuple[int, ...]]
"""A name, the operands and the tensors by number, a setting, and the shape."""


class Template:
    """Equal expressions get the same object, while it is among the latest."""

    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps, self.names = steps, {step[0] for step in steps}
        self.derived: dict[str, Any] = {}

    def build(self, tensors: Sequence[Tensor]) -> "Form":
        made: list[Expr] = []
        new, operand, tensor = object.__new__, made.__getitem__, tensors.__getitem__
        for name, children, reads, setting, shape in self.steps:
            step = new(Expr)
            step._name, step._setting, step._shape = name, setting, shape
            step._children = [*map(operand, children)] if children else ()
            step._tensors = [*map(tensor, reads)] if reads else ()
            made.append(step)
        return Form(made[-1], self, tensors)


class Form(NamedTuple):
    expr: Expr
    template: Template
    tensors: Sequence[Tensor]


class Recipe(NamedTuple):
    """A template, and where its tensors are in a longer list."""

    template: Template
    places: tuple[int, ...]

    @staticmethod
    def of(form: Form | None, tensors: Sequence[Tensor]) -> "Recipe | None":
        """`None` if the expression reads a tensor that is not in the list."""
        places = {id(own): index for index, own in enumerate(tensors)}
        if form is None or any(id(own) not in places for own in form.tensors):
            return None
        return Recipe(form.template, tuple(places[id(own)] for own in form.tensors))

    def build(self, tensors: Sequence[Tensor]) -> Form:
        return self.template.build([tensors[place] for place in self.places])


_interned = lru_cache(maxsize=4096)(Template)


def form_of(root: Expr) -> Form | None:
    """`None` if a step holds more than a setting: a dropout's draw, or the edges' types."""
    if root._name in LEAVES:
        return Form(root, _interned(((root._name, (), (0,), None, shape_of(root)),)), root._tensors)
    numbers: dict[int, int] = {}
    places: dict[int, tuple[int, Tensor]] = {}
    steps: list[Step] = []
    for step in steps_of(root):
        if step._name in ("dropout", "lookup"):
            return None
        reads = tuple(places.setdefault(id(own), (len(places), own))[0] for own in step._tensors)
        children = tuple(numbers[id(own)] for own in step._children)
        numbers[id(step)] = len(steps)
        steps.append((step._name, children, reads, step._setting, tuple(shape_of(step))))
    return Form(root, _interned(tuple(steps)), [own for _, own in places.values()])
