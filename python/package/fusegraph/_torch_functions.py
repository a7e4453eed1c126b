"""Makes PyTorch's functions, and so the modules that call them, apply to expressions.

An expression stands for a tensor with a row for each edge, so `dim` 0 is the edges and `dim` 1 is
the first axis of a value. Each rule has the parameters of its function. An expression never
changes, so with `inplace=True` only the result has the new value. The tracer uses the same rules.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import resolve_name

from . import _axes, _products
from ._axes import Dims, axes_of, axis_of, reshaped, without
from ._expr import Expr, as_expr, shared, where
from ._shapes import shape_of

Rule = Callable[..., Any]
# From here on, softplus is within 3e-9 of `x`, so it needs no switch to `x`.
_LINEAR_SOFTPLUS = 20
_SELU = (1.6732632423543772, 1.0507009873554805)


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
    return reshaped(reshaped(input, (math.prod(shape), 1)).dropout(p), shape)


def _softplus(input: Expr, beta: float = 1.0, threshold: float = 20.0) -> Expr:
    smooth = input.softplus(beta)
    return (
        smooth if threshold >= _LINEAR_SOFTPLUS else where(input * beta > threshold, input, smooth)
    )


def _hardtanh(
    input: Expr, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Expr:
    """Unlike `clamp`, it has no gradient at its bounds."""
    return where(input <= min_val, min_val, where(input >= max_val, max_val, input))


def _prelu(input: Expr, weight: Tensor) -> Expr:
    spread = weight.reshape(-1, *[1] * (len(shape_of(input)) - 1))
    return where(input > 0, input, input * shared(spread if shape_of(input) else spread[0]))


def _along(method: Rule) -> Rule:
    """For a method over the last axis, which axes of size 1 may follow."""

    def rule(input: Expr, dim: int | None = None, dtype: None = None, _stacklevel: int = 3) -> Expr:
        if dtype is not None:
            raise TypeError(f"{method.__name__} of an expression takes no dtype")
        shape, axis = shape_of(input), axis_of(method.__name__, input, dim)
        if math.prod(shape[axis + 1 :]) != 1:
            raise ValueError(
                f"{method.__name__} of an expression is over the last axis, not dim={dim}"
            )
        return reshaped(method(reshaped(input, shape[: axis + 1])), shape)

    return rule


def _sum(input: Expr, dim: Dims = None, keepdim: bool = False) -> Expr:
    axes, rank = axes_of("sum", input, dim), len(shape_of(input))
    for axis in reversed(axes):
        input = input._sum_over(axis - rank)
    return input if keepdim else without(input, axes)


def _count(name: str, input: Expr, dim: Dims) -> int:
    return math.prod(shape_of(input)[axis] for axis in axes_of(name, input, dim))


def _mean(input: Expr, dim: Dims = None, keepdim: bool = False) -> Expr:
    count = _count("mean", input, dim)
    return _sum(input, dim, keepdim) / count


def _var(
    input: Expr,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Expr:
    count = _count("var", input, dim) - (unbiased if correction is None else correction)
    return _sum((input - _mean(input, dim, True)).square(), dim, keepdim) / count


def _std(*args: Any, **kwargs: Any) -> Expr:
    """As in PyTorch, its gradient is zero where the variance is."""
    return _root(_var(*args, **kwargs))


def _root(squares: Expr) -> Expr:
    """A square root whose slope at zero is zero."""
    is_zero = squares.eq(0)
    return where(is_zero, 0, where(is_zero, 1, squares).sqrt())


def _norm(input: Expr, p: Any = 2, dim: Dims = None, keepdim: bool = False) -> Expr:
    axes = axes_of("norm", input, dim)
    if p == 1:
        return _sum(input.abs(), dim, keepdim)
    if p not in (2, "fro", None):
        raise ValueError("norm of an expression has p=1 or p=2")
    if axes != [len(shape_of(input)) - 1]:
        return _root(_sum(input.square(), dim, keepdim))
    return input.norm() if keepdim else without(input.norm(), axes)


def _vector_norm(x: Expr, ord: Any = 2, dim: Dims = None, keepdim: bool = False) -> Expr:
    return _norm(x, ord, dim, keepdim)


def _linalg_norm(input: Expr, ord: Any = None, dim: Dims = None, keepdim: bool = False) -> Expr:
    if len(axes_of("norm", input, dim)) > 1 and ord not in (None, "fro"):
        raise ValueError("the only matrix norm of an expression is Frobenius's")
    return _norm(input, ord, dim, keepdim)


def _normalize(input: Expr, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Expr:
    return input / _norm(input, p, dim, True).maximum(eps)


def _cosine_similarity(x1: Expr, x2: Expr, dim: int = 1, eps: float = 1e-8) -> Expr:
    return _sum(_normalize(as_expr(x1), 2, dim, eps) * _normalize(as_expr(x2), 2, dim, eps), dim)


def _cross(input: Expr, other: Expr, dim: int | None = None) -> Expr:
    # Without `dim`, `cross` takes the first axis of size 3 and `linalg.cross` the last.
    if dim is None and 3 in shape_of(as_expr(input))[:-1]:
        raise ValueError("cross of an expression needs dim, unless only its last axis has size 3")
    dim = -1 if dim is None else dim
    (a, b, c), (x, y, z) = (_axes.split(as_expr(own), 1, dim) for own in (input, other))
    return _axes.cat([b * z - c * y, c * x - a * z, a * y - b * x], dim)


def _glu(input: Expr, dim: int = -1) -> Expr:
    value, gate = _axes.chunk(input, 2, dim)
    return value * gate.sigmoid()


def _scaled(value: Expr | float, alpha: float) -> Expr | float:
    return value if alpha == 1 else value * alpha


def _unary(method: Rule) -> Rule:
    return lambda input, inplace=False: method(input)


def _binary(method: Rule) -> Rule:
    return lambda input, other: method(as_expr(input), other)


ELEMENTWISE: dict[str, Rule] = {
    **{
        name: _unary(getattr(Expr, name))
        for name in "abs cos exp log log1p relu sigmoid silu sin sqrt square tanh".split()
    },
    **{name: _binary(getattr(Expr, name)) for name in "maximum minimum lt le gt ge eq ne".split()},
    "add": lambda input, other, alpha=1: as_expr(input) + _scaled(other, alpha),
    "sub": lambda input, other, alpha=1: as_expr(input) - _scaled(other, alpha),
    "mul": _binary(Expr.__mul__),
    "div": _binary(Expr.__truediv__),
    "neg": _unary(Expr.__neg__),
    "pow": lambda input, exponent: as_expr(input).pow(exponent),
    "reciprocal": _unary(lambda x: 1 / x),
    "rsqrt": _unary(lambda x: 1 / x.sqrt()),
    "log2": _unary(lambda x: x.log() / math.log(2)),
    "log10": _unary(lambda x: x.log() / math.log(10)),
    "tan": _unary(lambda x: x.sin() / x.cos()),
    "sign": _unary(lambda x: (x > 0) - (x < 0)),
    "lerp": lambda input, end, weight: input + (as_expr(end) - input) * weight,
    "where": where,
    "masked_fill": lambda input, mask, value: where(mask, value, input),
    "clamp": lambda input, min=None, max=None: as_expr(input).clamp(min, max),
    "clamp_min": lambda input, min: as_expr(input).maximum(min),
    "clamp_max": lambda input, max: as_expr(input).minimum(max),
    "logical_not": _unary(lambda x: x.eq(0)),
    "logical_and": _binary(lambda x, y: x.ne(0) * as_expr(y).ne(0)),
    "logical_or": _binary(lambda x, y: x.ne(0).maximum(as_expr(y).ne(0))),
    "leaky_relu": lambda input, negative_slope=0.01, inplace=False: input.leaky_relu(
        negative_slope
    ),
    "elu": lambda input, alpha=1.0, inplace=False: input.elu(alpha),
    "celu": lambda input, alpha=1.0, inplace=False: (input / alpha).elu() * alpha,
    "selu": _unary(lambda x: x.elu(_SELU[0]) * _SELU[1]),
    "gelu": lambda input, approximate="none": input.gelu(approximate),
    "mish": _unary(lambda x: x * x.softplus().tanh()),
    "softplus": _softplus,
    "softsign": _unary(lambda x: x / (x.abs() + 1)),
    "logsigmoid": _unary(lambda x: -(-x).softplus()),
    "hardtanh": _hardtanh,
    "relu6": _unary(lambda x: _hardtanh(x, 0, 6)),
    "hardsigmoid": _unary(lambda x: _hardtanh(x + 3, 0, 6) / 6),
    "hardswish": _unary(lambda x: x * _hardtanh(x + 3, 0, 6) / 6),
    "dropout": _dropout,
}
RULES: dict[str, Rule] = {
    **ELEMENTWISE,
    **{
        name: getattr(_axes, name)
        for name in """cat chunk expand flatten narrow permute repeat select split squeeze stack
        transpose unbind unflatten unsqueeze view""".split()
    },
    **{name: getattr(_products, name) for name in ("bilinear", "einsum", "linear", "matmul")},
    "__getitem__": _axes.getitem,
    "layer_norm": _layer_norm,
    "prelu": _prelu,
    "softmax": _along(Expr.softmax),
    "log_softmax": _along(Expr.log_softmax),
    "sum": _sum,
    "mean": _mean,
    "var": _var,
    "std": _std,
    "norm": _norm,
    "vector_norm": _vector_norm,
    "linalg_norm": _linalg_norm,
    "normalize": _normalize,
    "cosine_similarity": _cosine_similarity,
    "cross": _cross,
    "glu": _glu,
}
_SYNONYMS = {
    "cat": "concat concatenate",
    "clamp": "clip",
    "div": "divide true_divide",
    "matmul": "bmm mm mv",
    "mul": "multiply",
    "neg": "negative",
    "split": "split_with_sizes",
    "sub": "subtract",
    "transpose": "swapaxes",
    "view": "reshape",
}
# These share a name with a function whose parameters differ.
_NAMESAKES = {torch.batch_norm, torch.embedding, torch.layer_norm, torch.dropout, Tensor.where}


def by_function(names: Iterable[str]) -> dict[Callable[..., Any], str]:
    """PyTorch's functions and methods of these names and their synonyms, each with its name."""
    found = {}
    for name in names:
        for spelling in (name, *_SYNONYMS.get(name, "").split()):
            for space in (torch, Tensor, F):
                function = getattr(space, spelling, None)
                if callable(function) and function not in _NAMESAKES:
                    found[function] = name
    return found


NAMES = by_function(RULES) | {
    torch.linalg.norm: "linalg_norm",
    torch.linalg.vector_norm: "vector_norm",
    torch.linalg.cross: "cross",
}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def keywords(kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """With NumPy's spellings translated, and without the defaults that PyTorch's wrappers add."""
    return {
        _KEYWORDS.get(key, key): value
        for key, value in (kwargs or {}).items()
        if value is not None or key not in ("out", "dtype", "rounding_mode")
    }


def spelling(function: Callable[..., Any]) -> str:
    return resolve_name(function) or getattr(function, "__name__", repr(function))


def _dispatch(
    _: type,
    function: Callable[..., Any],
    types: object,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    if function not in NAMES:
        raise TypeError(
            f"{spelling(function)} does not apply to an expression; apply it to a tensor before "
            "u, v or e, or to the result of apply_edges"
        )
    rule, kwargs = RULES[NAMES[function]], keywords(kwargs)
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as misfit:
            raise TypeError(f"{spelling(function)} of an expression: {misfit}") from None
        raise TypeError(f"{spelling(function)}: {error}") from None


def install() -> None:
    Expr.__torch_function__ = classmethod(_dispatch)  # type: ignore[attr-defined]
    Expr._rules = RULES
