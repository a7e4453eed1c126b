"""The shape of an expression's value, for the few functions that are written in terms of it.

The engine does the checking: operands that do not fit get some shape here, and fail when they run.
"""

from itertools import zip_longest
from typing import Any

Shape = tuple[int, ...]


def broadcast(*shapes: Shape) -> Shape:
    axes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)[::-1]


def _last(shape: Shape) -> int:
    return shape[-1] if shape else 1


def _result(name: str, shapes: list[Shape], read: Shape, setting: Any) -> Shape:
    """From the shapes of a step's operands, and of the tensor that it reads."""
    match name:
        case "u" | "v" | "e" | "lookup":
            return read[1:]
        case "shared":
            return read
        case "reshape":
            return tuple(setting)
        case "sum" | "mean" | "norm" | "dot":
            return (*broadcast(*shapes)[:-1], 1)
        case "sum_over":
            return tuple(1 if axis == setting else size for axis, size in enumerate(shapes[0]))
        case "narrow":
            return (*shapes[0][:-1], setting[1]) if shapes[0] else ()
        case "matmul":
            return (*shapes[0][:-1], _last(read))
        case "linear":
            return (*shapes[0][:-1], *read[:1])
        case "matmul_each":
            return (*broadcast(shapes[0][:-1], shapes[1][:-2]), _last(shapes[1]))
        case "outer":
            return (*broadcast(shapes[0][:-1], shapes[1][:-1]), *map(_last, shapes))
        case "concat":
            return (*broadcast(*(own[:-1] for own in shapes)), sum(map(_last, shapes)))
        case "layer_norm" | "softmax" | "log_softmax":
            return shapes[0] or (1,)
        case _:
            return broadcast(*shapes)


def shape_of(expression: Any) -> Shape:
    """The shape of one edge's value. Each step keeps its own once it is known."""
    pending = [expression]
    while pending:
        node = pending.pop()
        if hasattr(node, "_shape"):
            continue
        if unknown := [child for child in node._children if not hasattr(child, "_shape")]:
            pending += [node, *unknown]
            continue
        read = tuple(node._tensors[0].shape) if node._tensors else ()
        shapes = [child._shape for child in node._children]
        node._shape = _result(node._name, shapes, read, node._setting)
    return expression._shape
