"""Makes PyTorch's functions, and so the modules that call them, apply to expressions.

An expression stands for a tensor with a row for each edge, so `dim` 0 is the edges and `dim` 1 is
the first axis of a value. Each rule has the parameters of its function. An expression never
changes, so with `inplace=True` only the result has the new value.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import resolve_name

from ._expr import Expr, as_expr, concat, shared, where
from ._shapes import shape_of

Rule = Callable[..., Expr]
# From here on, softplus is within 3e-9 of `x`, so it needs no switch to `x`.
_LINEAR_SOFTPLUS = 20


def _axis(name: str, value: Expr, dim: int | None) -> int:
    """The axis of one edge's value that `dim` names, counted from the end."""
    if dim == -1 and shape_of(value):
        return -1
    shape = shape_of(value)
    if not isinstance(dim, int) or dim == 0 or abs(dim) > len(shape):
        raise ValueError(
            f"{name} of an expression needs one dim within an edge's value, of shape "
            f"{list(shape)}, not dim={dim}; dim 0 is the edges"
        )
    return dim if dim < 0 else dim - 1 - len(shape)


def _require_last(name: str, value: Expr, dim: int | None) -> Expr:
    if _axis(name, value, dim) != -1:
        raise ValueError(f"{name} of an expression is over the last axis, not dim={dim}")
    return value


def _reduced(value: Expr, axis: int, keepdim: bool) -> Expr:
    if keepdim:
        return value
    shape = list(shape_of(value))
    del shape[axis]
    return value.reshape(*shape)


def _linear(input: Expr, weight: Tensor, bias: Tensor | None = None) -> Expr:
    # The engine transposes the weight, which spares PyTorch an operation and its derivative.
    product = Expr("linear", (as_expr(input),), (weight,))
    if weight.dim() != 2:
        raise ValueError(f"linear needs a weight of [out, width], not {list(weight.shape)}")
    return product if bias is None else product + shared(bias)


def _layer_norm(
    input: Expr,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Expr:
    shape, axes = shape_of(as_expr(input)), len(normalized_shape)
    if axes == 0 or shape[-axes:] != tuple(normalized_shape):
        raise ValueError(
            f"layer_norm over {list(normalized_shape)} does not fit a value of shape {list(shape)}"
        )
    if axes == 1:
        return input.layer_norm(weight, bias, eps)
    flat = input.reshape(*shape[:-axes], math.prod(normalized_shape))
    value = flat.layer_norm(eps=eps).reshape(*shape)
    if weight is not None:
        value = value * shared(weight)
    return value if bias is None else value + shared(bias)


def _dropout(input: Expr, p: float = 0.5, training: bool = True, inplace: bool = False) -> Expr:
    """Of each element apart, whereas `Expr.dropout` drops the last axis as a whole."""
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability is between 0 and 1, not {p}")
    if p == 0 or not training:
        return input
    shape = shape_of(input)
    return input.reshape(math.prod(shape), 1).dropout(p).reshape(*shape)


def _softplus(input: Expr, beta: float = 1.0, threshold: float = 20.0) -> Expr:
    smooth = input.softplus(beta)
    return (
        smooth if threshold >= _LINEAR_SOFTPLUS else where(input * beta > threshold, input, smooth)
    )


def _over_last(method: Rule) -> Rule:
    def rule(input: Expr, dim: int | None = None, dtype: None = None, _stacklevel: int = 3) -> Expr:
        if dtype is not None:
            raise TypeError(f"{method.__name__} of an expression takes no dtype")
        return method(_require_last(method.__name__, input, dim))

    return rule


def _sum(input: Expr, dim: int | None = None, keepdim: bool = False) -> Expr:
    axis = _axis("sum", input, dim)
    return _reduced(input.sum(axis), axis, keepdim)


def _mean(input: Expr, dim: int | None = None, keepdim: bool = False) -> Expr:
    axis = _axis("mean", input, dim)
    return _reduced(input.sum(axis) / shape_of(input)[axis], axis, keepdim)


def _cat(tensors: Sequence[Expr], dim: int = 0) -> Expr:
    return _require_last("cat", concat(tensors), dim)


def _unary(method: Rule) -> Rule:
    return lambda input: method(input)


def _binary(method: Rule) -> Rule:
    return lambda input, other: method(as_expr(input), other)


RULES: dict[Callable[..., Any], Rule] = {
    F.linear: _linear,
    F.layer_norm: _layer_norm,
    F.dropout: _dropout,
    F.relu: lambda input, inplace=False: input.relu(),
    F.leaky_relu: lambda input, negative_slope=0.01, inplace=False: input.leaky_relu(
        negative_slope
    ),
    F.elu: lambda input, alpha=1.0, inplace=False: input.elu(alpha),
    F.silu: lambda input, inplace=False: input.silu(),
    F.gelu: lambda input, approximate="none": input.gelu(approximate),
    F.softplus: _softplus,
    F.softmax: _over_last(Expr.softmax),
    F.log_softmax: _over_last(Expr.log_softmax),
    torch.softmax: _over_last(Expr.softmax),
    torch.log_softmax: _over_last(Expr.log_softmax),
    torch.sum: _sum,
    torch.mean: _mean,
    torch.cat: _cat,
    torch.concat: _cat,
    torch.where: where,
    torch.clamp: lambda input, min=None, max=None: as_expr(input).clamp(min, max),
    torch.pow: lambda input, exponent: as_expr(input).pow(exponent),
    torch.abs: _unary(Expr.abs),
    torch.cos: _unary(Expr.cos),
    torch.exp: _unary(Expr.exp),
    torch.log: _unary(Expr.log),
    torch.log1p: _unary(Expr.log1p),
    torch.neg: _unary(Expr.__neg__),
    torch.relu: _unary(Expr.relu),
    torch.sigmoid: _unary(Expr.sigmoid),
    torch.sin: _unary(Expr.sin),
    torch.sqrt: _unary(Expr.sqrt),
    torch.square: _unary(Expr.square),
    torch.tanh: _unary(Expr.tanh),
    torch.add: _binary(Expr.__add__),
    torch.sub: _binary(Expr.__sub__),
    torch.mul: _binary(Expr.__mul__),
    torch.div: _binary(Expr.__truediv__),
    torch.matmul: _binary(Expr.matmul),
    torch.maximum: _binary(Expr.maximum),
    torch.minimum: _binary(Expr.minimum),
    torch.lt: _binary(Expr.lt),
    torch.le: _binary(Expr.le),
    torch.gt: _binary(Expr.gt),
    torch.ge: _binary(Expr.ge),
    torch.eq: _binary(Expr.eq),
    torch.ne: _binary(Expr.ne),
}


def _name(function: Callable[..., Any]) -> str:
    return resolve_name(function) or getattr(function, "__name__", repr(function))


def _dispatch(
    _: type,
    function: Callable[..., Any],
    types: object,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Expr:
    rule, kwargs = RULES.get(function), kwargs or {}
    if rule is None:
        raise TypeError(
            f"{_name(function)} does not apply to an expression; apply it to a tensor before u, v "
            "or e, or to the result of apply_edges"
        )
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as misfit:
            raise TypeError(f"{_name(function)} of an expression: {misfit}") from None
        raise TypeError(f"{_name(function)}: {error}") from None


def install() -> None:
    Expr.__torch_function__ = classmethod(_dispatch)  # type: ignore[attr-defined]
