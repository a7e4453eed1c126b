"""PyTorch's functions that pick, join or rearrange the axes of an expression.

`dim` counts the edges as axis 0, which cannot be chosen, and `axis` counts within one edge's value.
The engine slices and joins only the last axis, so any other is first merged with those after it.
"""

import math
from collections.abc import Sequence
from operator import index
from typing import Any

import torch

from ._expr import Expr, as_expr, concat, shared
from ._shapes import Shape, shape_of

LEAVES = ("u", "v", "e")
Dims = int | Sequence[int] | None


def axis_of(name: str, value: Expr, dim: object, extra: int = 0) -> int:
    """The axis that `dim` names, in a value that is to get `extra` more."""
    shape = shape_of(value)
    rank = len(shape) + extra
    if not isinstance(dim, int) or dim == 0 or abs(dim) > rank:
        raise ValueError(
            f"{name} of an expression needs one dim within an edge's value, of shape "
            f"{list(shape)}, not dim={dim}; dim 0 is the edges"
        )
    return dim - 1 if dim > 0 else dim + rank


def axes_of(name: str, value: Expr, dim: Dims) -> list[int]:
    dims = dim if isinstance(dim, Sequence) and dim else [dim]
    return sorted({axis_of(name, value, own) for own in dims})


def reshaped(value: Expr, shape: Sequence[int]) -> Expr:
    """`value.reshape`, which leaves no needless step for the planner to see through."""
    if math.prod(shape) != math.prod(shape_of(value)):
        raise ValueError(f"a value of shape {list(shape_of(value))} cannot become {list(shape)}")
    if value._name == "reshape":
        value = value._children[0]
    return value if shape_of(value) == tuple(shape) else value.reshape(*shape)


def without(value: Expr, axes: Sequence[int]) -> Expr:
    """Drops axes of size 1."""
    return reshaped(value, [size for axis, size in enumerate(shape_of(value)) if axis not in axes])


def broadcast(value: Expr, shape: Sequence[int]) -> Expr:
    if math.prod(shape) == math.prod(shape_of(value)):
        return reshaped(value, shape)
    node = value
    while not node._tensors and node._children:
        node = next((own for own in node._children if own._name != "number"), node._children[0])
    if not node._tensors:
        raise ValueError("an expression that reads no tensor cannot be expanded")
    return value * shared(node._tensors[0].new_ones(tuple(shape)))


def narrowed(value: Expr, axis: int, start: int, length: int) -> Expr:
    shape = shape_of(value)
    if not 0 <= start <= start + length <= shape[axis]:
        raise IndexError(f"{length} from {start} lie outside an axis of size {shape[axis]}")
    if length == shape[axis]:
        return value
    if axis == len(shape) - 1:
        return Expr("narrow", (value,), setting=(start, length))
    # The planner distributes a product over a concatenation only if it sees one.
    if value._name == "concat" and all(shape_of(p)[:-1] == shape[:-1] for p in value._children):
        return concat(narrowed(part, axis, start, length) for part in value._children)
    inner = math.prod(shape[axis + 1 :])
    flat = reshaped(value, (*shape[:axis], shape[axis] * inner))
    result = (*shape[:axis], length, *shape[axis + 1 :])
    return reshaped(narrowed(flat, axis, start * inner, length * inner), result)


def selected(value: Expr, axis: int, position: int) -> Expr:
    shape = shape_of(value)
    if not -shape[axis] <= position < shape[axis]:
        raise IndexError(f"index {position} lies outside an axis of size {shape[axis]}")
    part = narrowed(value, axis, position % shape[axis], 1)
    if part._name == "concat" and axis < len(shape) - 1:
        if all(len(shape_of(own)) == len(shape) for own in part._children):
            return concat(without(own, [axis]) for own in part._children)
    return without(part, [axis])


def joined(parts: Sequence[Expr], axis: int) -> Expr:
    if len(parts) == 1:
        return parts[0]
    shapes = [shape_of(part) for part in parts]
    first = shapes[0]
    if len({(own[:axis], own[axis + 1 :], len(own)) for own in shapes}) > 1:
        raise ValueError(f"values of shapes {[list(own) for own in shapes]} cannot be joined")
    flat = [reshaped(p, (*s[:axis], math.prod(s[axis:]))) for p, s in zip(parts, shapes)]
    total = sum(own[axis] for own in shapes)
    return reshaped(concat(flat), (*first[:axis], total, *first[axis + 1 :]))


def permuted(value: Expr, order: Sequence[int]) -> Expr:
    shape = shape_of(value)
    moved = [axis for axis in order if shape[axis] != 1]
    if moved == sorted(moved):
        return reshaped(value, [shape[axis] for axis in order])
    if value._name in LEAVES:
        return Expr(value._name, (), (value._tensors[0].permute(0, *(a + 1 for a in order)),))
    if value._name == "shared":
        return shared(value._tensors[0].permute(*order))
    raise ValueError("the axes of a computed expression keep their order, but for those of size 1")


def listed(sizes: Sequence[Any]) -> list[Any]:
    """The sizes of `x.view(2, 3)` and of `x.view((2, 3))` alike."""
    return list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Sequence) else sizes)


def resolved(sizes: Sequence[int], count: int) -> Shape:
    """`sizes`, in which a -1 is replaced so that they hold `count` elements."""
    known = math.prod(size for size in sizes if size != -1)
    return tuple(count // max(known, 1) if size == -1 else index(size) for size in sizes)


def _after_edges(name: str, sizes: Sequence[Any], first: int) -> list[int]:
    given = listed(sizes)
    if not given or given[0] != first:
        raise ValueError(f"{name} of an expression starts with {first} for the edges, not {given}")
    return given[1:]


def view(input: Expr, *shape: Any) -> Expr:
    return reshaped(input, _after_edges("reshape", shape, -1))


def expand(input: Expr, *sizes: Any) -> Expr:
    wanted, shape = _after_edges("expand", sizes, -1), shape_of(input)
    if len(wanted) != len(shape) or any(w not in (-1, s) and s != 1 for w, s in zip(wanted, shape)):
        raise ValueError(f"a value of shape {list(shape)} cannot be expanded to {wanted}")
    return broadcast(input, [old if new == -1 else new for new, old in zip(wanted, shape)])


def repeat(input: Expr, *repeats: Any) -> Expr:
    times, shape = _after_edges("repeat", repeats, 1), shape_of(input)
    if len(times) != len(shape):
        raise ValueError(f"a value of shape {list(shape)} cannot be repeated by {times}")
    if all(count == 1 or size == 1 for count, size in zip(times, shape)):
        return broadcast(input, [count * size for count, size in zip(times, shape)])
    for axis, count in enumerate(times):
        input = joined([input] * count, axis)
    return input


def permute(input: Expr, *dims: Any) -> Expr:
    order = [axis_of("permute", input, dim) for dim in _after_edges("permute", dims, 0)]
    if sorted(order) != list(range(len(shape_of(input)))):
        raise ValueError(f"{listed(dims)} is no order of the axes")
    return permuted(input, order)


def transpose(input: Expr, dim0: int, dim1: int) -> Expr:
    order = list(range(len(shape_of(input))))
    first, second = (axis_of("transpose", input, dim) for dim in (dim0, dim1))
    order[first], order[second] = second, first
    return permuted(input, order)


def unsqueeze(input: Expr, dim: int) -> Expr:
    shape, axis = shape_of(input), axis_of("unsqueeze", input, dim, 1)
    return reshaped(input, (*shape[:axis], 1, *shape[axis:]))


def squeeze(input: Expr, dim: Dims = None) -> Expr:
    shape = shape_of(input)
    axes = range(len(shape)) if dim is None else axes_of("squeeze", input, dim)
    return without(input, [axis for axis in axes if shape[axis] == 1])


def flatten(input: Expr, start_dim: int = 0, end_dim: int = -1) -> Expr:
    shape = shape_of(input)
    first, last = (axis_of("flatten", input, dim) for dim in (start_dim, end_dim))
    return reshaped(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def unflatten(input: Expr, dim: int, sizes: Sequence[int]) -> Expr:
    shape, axis = shape_of(input), axis_of("unflatten", input, dim)
    return reshaped(input, (*shape[:axis], *resolved(sizes, shape[axis]), *shape[axis + 1 :]))


def narrow(input: Expr, dim: int, start: int, length: int) -> Expr:
    axis = axis_of("narrow", input, dim)
    return narrowed(input, axis, start + shape_of(input)[axis] * (start < 0), length)


def select(input: Expr, dim: int, index: int) -> Expr:
    return selected(input, axis_of("select", input, dim), index)


def split(tensor: Expr, split_size_or_sections: Any, dim: int = 0) -> tuple[Expr, ...]:
    axis, sizes = axis_of("split", tensor, dim), split_size_or_sections
    total = shape_of(tensor)[axis]
    if not isinstance(sizes, Sequence):
        sizes = [min(sizes, total - start) for start in range(0, total, sizes)]
    if sum(sizes) != total:
        raise ValueError(f"the parts {list(sizes)} do not add up to {total}")
    return tuple(narrowed(tensor, axis, sum(sizes[:i]), size) for i, size in enumerate(sizes))


def chunk(input: Expr, chunks: int, dim: int = 0) -> tuple[Expr, ...]:
    return split(input, -(-shape_of(input)[axis_of("chunk", input, dim)] // chunks), dim)


def unbind(input: Expr, dim: int = 0) -> tuple[Expr, ...]:
    axis = axis_of("unbind", input, dim)
    return tuple(selected(input, axis, position) for position in range(shape_of(input)[axis]))


def cat(tensors: Sequence[Expr], dim: int = 0) -> Expr:
    whole = concat(tensors)
    axis = axis_of("cat", whole, dim)
    return whole if axis == len(shape_of(whole)) - 1 else joined(whole._children, axis)


def stack(tensors: Sequence[Expr], dim: int = 0) -> Expr:
    parts = [unsqueeze(as_expr(part), dim) for part in tensors]
    return joined(parts, axis_of("stack", parts[0], dim))


def spelled_out(key: Any, rank: int) -> list[Any]:
    """An index of a tensor with `rank` axes, with its `...` replaced by slices."""
    items = list(key) if isinstance(key, tuple) else [key]
    missing = rank - sum(item is not None and item is not Ellipsis for item in items)
    if missing < 0:
        raise IndexError(f"too many indices for {rank} axes")
    at = next((i for i, item in enumerate(items) if item is Ellipsis), len(items))
    return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]


def is_whole(item: object) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def getitem(input: Expr, key: Any) -> Expr:
    first, *items = spelled_out(key, len(shape_of(input)) + 1)
    if not is_whole(first):
        raise IndexError("axis 0 of an expression is the edges, so an index starts with : or ...")
    if sum(isinstance(item, list) for item in items) > 1:
        raise TypeError("an index of an expression holds at most one list")
    axis = 0
    for item in items:
        if item is None:
            input = unsqueeze(input, axis + 1)
        elif isinstance(item, slice | list):
            size = shape_of(input)[axis]
            chosen = range(*item.indices(size)) if isinstance(item, slice) else item
            if isinstance(chosen, range) and (chosen.step == 1 or not chosen):
                input = narrowed(input, axis, chosen.start, len(chosen))
            elif all(type(own) is int for own in chosen):
                input = stack([selected(input, axis, own) for own in chosen], axis + 1)
            else:
                raise TypeError("a list that indexes an expression holds integers")
        elif isinstance(item, torch.Tensor | Expr | bool):
            raise TypeError(f"an expression takes no {type(item).__name__} as an index")
        else:
            input, axis = selected(input, axis, index(item)), axis - 1
        axis += 1
    return input
