"""PyTorch's matrix products on expressions. A tensor operand is the same for all edges."""

import string
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ._axes import listed, permuted, reshaped, without
from ._expr import Expr, as_expr, shared
from ._shapes import shape_of

Operand = Expr | Tensor


def _whole(operand: Operand) -> Expr:
    return shared(operand) if isinstance(operand, Tensor) else as_expr(operand)


def _misfit(left: Sequence[int], right: Sequence[int]) -> ValueError:
    return ValueError(f"values of shapes {list(left)} and {list(right)} cannot be multiplied")


def linear(input: Expr, weight: Tensor, bias: Tensor | None = None) -> Expr:
    # The engine transposes the weight, which spares PyTorch an operation and its derivative.
    product = Expr("linear", (as_expr(input),), (weight,))
    if weight.dim() != 2:
        raise ValueError(f"linear needs a weight of [out, width], not {list(weight.shape)}")
    if shape_of(input)[-1:] not in ((), weight.shape[1:]):
        raise _misfit(shape_of(input), weight.shape[::-1])
    return product if bias is None else product + shared(bias)


def bilinear(input1: Expr, input2: Expr, weight: Tensor, bias: Tensor | None = None) -> Expr:
    out, rows, columns = weight.shape
    lead = shape_of(as_expr(input1))[:-1]
    half = input1.matmul(weight.transpose(0, 1).reshape(rows, out * columns))
    if out == 1:
        product = half.dot(input2)
    else:
        right = reshaped(as_expr(input2), (*lead, 1, columns))
        product = reshaped(reshaped(half, (*lead, out, columns)).dot(right), (*lead, out))
    return product if bias is None else product + shared(bias)


def matmul(input: Operand, other: Operand) -> Expr:
    left, right = _whole(input), _whole(other)
    first, second = shape_of(left), shape_of(right)
    if isinstance(other, Tensor) and len(second) in (1, 2):
        if len(second) == 2:
            if first[-1:] not in ((), second[:1]):
                raise _misfit(first, second)
            return left.matmul(other)
        if first[-1:] != second:
            raise _misfit(first, second)
        return without(left.dot(right), [len(first) - 1])
    # The edges must stay the first of the axes that the product does not touch.
    ranks = [len(s) for s, own in ((first, input), (second, other)) if isinstance(own, Expr)]
    if min(len(first), len(second)) < 2 or min(ranks) < max(len(first), len(second)):
        raise _misfit(first, second)
    (*_, rows, depth), (*lead, inner, columns) = first, second
    if depth != inner:
        raise _misfit(first, second)
    if depth == 1:
        return left * right
    if columns == 1:
        return left.dot(reshaped(right, (*lead, 1, depth)))
    if rows > 1:
        return left.matmul_each(reshaped(right, (*lead, 1, depth, columns)))
    product = without(left, [len(first) - 2]).matmul_each(right)
    return reshaped(product, (*shape_of(product)[:-1], 1, columns))


def parse_einsum(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with none left implicit."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum {equation!r} does not fit {len(ranks)} operands")
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        result = "..." * ("..." in left) + "".join(once)
    if "..." in left:
        hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
        spare = "".join(own for own in string.ascii_letters if own not in equation)[: max(hidden)]
        terms = [t.replace("...", spare[len(spare) - count :]) for t, count in zip(terms, hidden)]
        result = result.replace("...", spare)
    if any(len(term) != rank or len(set(term)) != rank for term, rank in zip(terms, ranks)):
        raise ValueError(f"einsum {equation!r} needs a letter of its own for each axis")
    return terms, result


def _arranged(value: Expr, letters: str, order: str) -> Expr:
    """`value` with its axes in `order`, and axes of size 1 for the letters that it lacks."""
    if letters == order:
        return value
    sizes = dict(zip(letters, shape_of(value)))
    value = permuted(value, [letters.index(letter) for letter in order if letter in letters])
    return reshaped(value, [sizes.get(letter, 1) for letter in order])


def _summed(value: Expr, letters: str, needed: str) -> tuple[Expr, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    for axis in reversed(axes):
        value = value._sum_over(axis - len(letters))
    return without(value, axes), "".join(letter for letter in letters if letter in needed)


def _contract(value: Expr, mine: str, other: Expr, theirs: str, needed: str) -> tuple[Expr, str]:
    new = "".join(letter for letter in theirs if letter not in mine)
    inner = mine[-1:]
    if len(new) == 1 and inner and inner in theirs and inner not in needed:
        if other._name == "shared" and len(theirs) == 2:
            name = "matmul" if theirs[0] == inner else "linear"
            product = Expr(name, (value,), other._tensors)
        else:
            product = value.matmul_each(_arranged(other, theirs, mine + new))
        return _summed(product, mine[:-1] + new, needed)

    def fits(order: str) -> bool:
        return all("".join(x for x in order if x in own) == own for own in (mine, theirs))

    kept = "".join(letter for letter in dict.fromkeys(needed) if letter in mine + theirs)
    orders = ["".join(dict.fromkeys(o)) for o in (kept + mine + new, mine + new, theirs + mine)]
    order = next(filter(fits, orders), mine + new)
    return _summed(_arranged(value, mine, order) * _arranged(other, theirs, order), order, needed)


def einsum(equation: str, *operands: Any) -> Expr:
    """Takes the operands in turn. The first letter of each expression and of the result is the
    edges."""
    given = listed(operands)
    values = [_whole(operand) for operand in given]
    per_edge = [isinstance(operand, Expr) for operand in given]
    ranks = [len(shape_of(value)) + own for value, own in zip(values, per_edge)]
    terms, result = parse_einsum(equation, ranks)
    edge = result[:1]
    if not edge or any(term.find(edge) != (0 if own else -1) for term, own in zip(terms, per_edge)):
        raise ValueError(
            f"in einsum {equation!r}, each expression and the result start with the edges"
        )
    pairs = [(value, term.removeprefix(edge)) for value, term in zip(values, terms)]
    value, letters = pairs.pop(per_edge.index(True))
    while pairs:
        other, theirs = pairs.pop(0)
        needed = result[1:] + "".join(term for _, term in pairs)
        value, letters = _contract(value, letters, other, theirs, needed)
    value, letters = _summed(value, letters, result)
    return _arranged(value, letters, result[1:])
