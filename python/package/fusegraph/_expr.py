"""Expressions over the ends of an edge."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Literal, NoReturn

import torch
from torch import Tensor

from ._compiling import uses_operators
from ._printing import describe
from ._shapes import shape_of
from ._types import as_types


class Expr:
    """A value for each edge, which is not computed until an operation runs it.

    Start from `u`, `v`, `e` and `shared`, and combine with operators, numbers and the methods here.
    A value has the shape of a tensor's row, and values broadcast as in NumPy. `==` compares
    expressions by identity; `eq` compares their values. As for a tensor with a row for each edge,
    `dim` 0 and an index's first position are the edges.
    """

    __slots__ = ("_children", "_mark", "_name", "_setting", "_shape", "_tensors")
    _shape: tuple[int, ...]
    # Who last wrote this step for the compiler, and under which number.
    _mark: tuple[object, int]
    # Makes a NumPy number on the left of a comparison leave it to the expression.
    __array_ufunc__ = None
    # Indexing would otherwise make it seem iterable.
    __iter__ = None
    # PyTorch's functions by name, which `_torch_functions` writes in terms of this class.
    _rules: ClassVar[Mapping[str, Callable[..., Any]]]

    def __init__(
        self,
        name: str,
        children: Sequence["Expr"] = (),
        tensors: Sequence[Tensor] = (),
        setting: Any = None,
    ) -> None:
        for tensor in tensors:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{name} takes a torch.Tensor, not {type(tensor).__name__}")
        self._name, self._children, self._tensors, self._setting = name, children, tensors, setting

    def __add__(self, other: "Expr | float") -> "Expr":
        return Expr("add", (self, as_expr(other)))

    def __radd__(self, other: float) -> "Expr":
        return Expr("add", (as_expr(other), self))

    def __sub__(self, other: "Expr | float") -> "Expr":
        return Expr("sub", (self, as_expr(other)))

    def __rsub__(self, other: float) -> "Expr":
        return Expr("sub", (as_expr(other), self))

    def __mul__(self, other: "Expr | float") -> "Expr":
        return Expr("mul", (self, as_expr(other)))

    def __rmul__(self, other: float) -> "Expr":
        return Expr("mul", (as_expr(other), self))

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return Expr("div", (self, as_expr(other)))

    def __rtruediv__(self, other: float) -> "Expr":
        return Expr("div", (as_expr(other), self))

    def __neg__(self) -> "Expr":
        return Expr("neg", (self,))

    def __rpow__(self, base: float) -> "Expr":
        return Expr("pow", (as_expr(base), self))

    def __matmul__(self, other: "Expr | Tensor") -> "Expr":
        return self._rules["matmul"](self, other)

    def __rmatmul__(self, other: Tensor) -> "Expr":
        return self._rules["matmul"](other, self)

    def __getitem__(self, key: Any) -> "Expr":
        return self._rules["__getitem__"](self, key)

    def __repr__(self) -> str:
        return f"Expr({describe(self)}, shape={list(shape_of(self))})"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an expression has a value for each edge, so it is neither true nor false; choose "
            "with ops.where, and join conditions with * and maximum"
        )

    def exp(self) -> "Expr":
        """`e^x`."""
        return Expr("exp", (self,))

    def log(self) -> "Expr":
        """The natural logarithm."""
        return Expr("log", (self,))

    def sqrt(self) -> "Expr":
        """The square root."""
        return Expr("sqrt", (self,))

    def square(self) -> "Expr":
        """`x * x`."""
        return self * self

    def abs(self) -> "Expr":
        """`|x|`."""
        return Expr("abs", (self,))

    def relu(self) -> "Expr":
        """`max(x, 0)`."""
        return Expr("relu", (self,))

    def leaky_relu(self, negative_slope: float = 0.01) -> "Expr":
        """`x` above zero, and `negative_slope * x` otherwise."""
        return Expr("leaky_relu", (self,), setting=negative_slope)

    def elu(self, alpha: float = 1.0) -> "Expr":
        """`x` above zero, and `alpha * (e^x - 1)` otherwise."""
        if alpha == 1:
            return Expr("elu", (self,))
        return self.relu() + self.minimum(0).elu() * alpha

    def sigmoid(self) -> "Expr":
        """`1 / (1 + e^-x)`."""
        return Expr("sigmoid", (self,))

    def tanh(self) -> "Expr":
        """The hyperbolic tangent."""
        return Expr("tanh", (self,))

    def silu(self) -> "Expr":
        """`x * sigmoid(x)`."""
        return Expr("silu", (self,))

    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> "Expr":
        """`x` times the share of a standard normal distribution that lies below it."""
        if approximate == "none":
            return Expr("gelu", (self,))
        if approximate != "tanh":
            raise ValueError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
        # (1 + tanh(y)) / 2 is sigmoid(2y).
        scale = math.sqrt(8 / math.pi)
        return self * (self * (self.square() * (0.044715 * scale) + scale)).sigmoid()

    def softplus(self, beta: float = 1.0) -> "Expr":
        """`log(1 + e^(beta * x)) / beta`, without overflow."""
        return Expr("softplus", (self,)) if beta == 1 else (self * beta).softplus() / beta

    def log1p(self) -> "Expr":
        """`log(1 + x)`, exact for small `x`."""
        return Expr("log1p", (self,))

    def sin(self) -> "Expr":
        """The sine of an angle in radians."""
        return Expr("sin", (self,))

    def cos(self) -> "Expr":
        """The cosine of an angle in radians."""
        return Expr("cos", (self,))

    def pow(self, exponent: "Expr | float") -> "Expr":
        """`x` to the power of a number or an expression."""
        return Expr("pow", (self, as_expr(exponent)))

    def maximum(self, other: "Expr | float") -> "Expr":
        """The larger of each pair, or NaN if either is. Of equals, `self` gets the gradient."""
        return Expr("maximum", (self, as_expr(other)))

    def minimum(self, other: "Expr | float") -> "Expr":
        """The smaller of each pair, like `maximum`."""
        return Expr("minimum", (self, as_expr(other)))

    def clamp(self, min: "Expr | float | None" = None, max: "Expr | float | None" = None) -> "Expr":
        """The nearest value that is no less than `min` and no more than `max`."""
        if min is None and max is None:
            raise ValueError("clamp needs min, max or both")
        raised = self if min is None else self.maximum(min)
        return raised if max is None else raised.minimum(max)

    def lt(self, other: "Expr | float") -> "Expr":
        """1 where `self < other`, and 0 elsewhere."""
        return Expr("lt", (self, as_expr(other)))

    def le(self, other: "Expr | float") -> "Expr":
        """1 where `self <= other`, and 0 elsewhere."""
        return Expr("le", (self, as_expr(other)))

    def gt(self, other: "Expr | float") -> "Expr":
        """1 where `self > other`, and 0 elsewhere."""
        return Expr("gt", (self, as_expr(other)))

    def ge(self, other: "Expr | float") -> "Expr":
        """1 where `self >= other`, and 0 elsewhere."""
        return Expr("ge", (self, as_expr(other)))

    def eq(self, other: "Expr | float") -> "Expr":
        """1 where the values are equal, and 0 elsewhere."""
        return Expr("eq", (self, as_expr(other)))

    def ne(self, other: "Expr | float") -> "Expr":
        """1 where the values differ, and 0 elsewhere."""
        return Expr("ne", (self, as_expr(other)))

    def sum(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> "Expr":
        """The sum over `dim`, as of a tensor; or over the last axis, which is kept with size 1."""
        return Expr("sum", (self,)) if dim is None else self._rules["sum"](self, dim, keepdim)

    def _sum_over(self, axis: int) -> "Expr":
        """Over an axis of one edge's value, counted from its end, which is kept with size 1."""
        if axis == -1:
            return self.sum()
        return Expr("sum_over", (self,), setting=axis % len(shape_of(self)))

    def mean(self, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> "Expr":
        """The mean over `dim`, as of a tensor; or over the last axis, which is kept with size 1."""
        return Expr("mean", (self,)) if dim is None else self._rules["mean"](self, dim, keepdim)

    def norm(self, p: float = 2, dim: int | None = None, keepdim: bool = False) -> "Expr":
        """The length along `dim`, as of a tensor; or of the last axis, which is kept with size 1.

        At zero its gradient is zero.
        """
        if dim is None and p == 2:
            return Expr("norm", (self,))
        return self._rules["norm"](self, p, -1 if dim is None else dim, keepdim or dim is None)

    def softmax(self, dim: int | None = None) -> "Expr":
        """The softmax over the last axis. A value that is all `-inf` gives zeros."""
        return Expr("softmax", (self,)) if dim is None else self._rules["softmax"](self, dim)

    def log_softmax(self, dim: int | None = None) -> "Expr":
        """The logarithm of `softmax`, without underflow."""
        if dim is None:
            return Expr("log_softmax", (self,))
        return self._rules["log_softmax"](self, dim)

    def layer_norm(
        self, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
    ) -> "Expr":
        """The last axis with mean 0 and variance 1, times `weight`, plus `bias`."""
        value = Expr("layer_norm", (self,), setting=eps)
        if weight is not None:
            value = value * shared(weight)
        return value if bias is None else value + shared(bias)

    def dot(self, other: "Expr") -> "Expr":
        """The dot product over the last axis, which is kept with size 1."""
        return Expr("dot", (self, as_expr(other)))

    def matmul(self, weight: Tensor) -> "Expr":
        """The product with a `[width, out]` matrix, taken once for each node where it can be."""
        return Expr("matmul", (self,), (weight,))

    def matmul_each(self, matrix: "Expr") -> "Expr":
        """The product with a `[..., width, out]` matrix that differs from edge to edge."""
        return Expr("matmul_each", (self, as_expr(matrix)))

    def matmul_by_type(self, weights: Tensor, types: Tensor) -> "Expr":
        """The product with the one of `[types, width, out]` matrices that the edge's type names."""
        return self.matmul_each(lookup(weights, types))

    def outer(self, other: "Expr") -> "Expr":
        """The product of each pair of elements: `[..., m]` and `[..., n]` give `[..., m, n]`."""
        return Expr("outer", (self, as_expr(other)))

    def narrow(self, dim: int, start: int, length: int) -> "Expr":
        """`length` positions of the axis `dim` from `start`, as of a tensor."""
        return self._rules["narrow"](self, dim, start, length)

    def reshape(self, *shape: int) -> "Expr":
        """The same elements in another shape, such as `[heads, width]` after a product."""
        if any(size < 0 for size in shape):
            raise ValueError(f"reshape takes no negative size, but got {shape}")
        return Expr("reshape", (self,), setting=shape)

    def view(self, *shape: int) -> "Expr":
        """Like `reshape`, with a first size of -1 for the edges."""
        return self._rules["view"](self, *shape)

    def unsqueeze(self, dim: int) -> "Expr":
        """Inserts an axis of size 1 at `dim`."""
        return self._rules["unsqueeze"](self, dim)

    def squeeze(self, dim: int | None = None) -> "Expr":
        """Drops the axis `dim` if its size is 1, or every such axis."""
        return self._rules["squeeze"](self, dim)

    def flatten(self, start_dim: int = 1, end_dim: int = -1) -> "Expr":
        """Merges the axes from `start_dim` to `end_dim`."""
        return self._rules["flatten"](self, start_dim, end_dim)

    def chunk(self, chunks: int, dim: int) -> "tuple[Expr, ...]":
        """Cuts the axis `dim` into so many parts."""
        return self._rules["chunk"](self, chunks, dim)

    def split(self, sizes: int | Sequence[int], dim: int) -> "tuple[Expr, ...]":
        """Cuts the axis `dim` into parts of one size, or of these sizes."""
        return self._rules["split"](self, sizes, dim)

    def mask(self, keep: "Expr") -> "Expr":
        """As the last step of a score or a message, leaves out the edges where `keep` is zero."""
        return Expr("mask", (self, as_expr(keep)))

    def dropout(self, p: float) -> "Expr":
        """Zeroes the last axis as a whole for each edge and head, and scales the rest up.

        On the message of `attend`, this is attention dropout. The mask is fixed by this call,
        from PyTorch's CPU generator, and is never stored.
        """
        if p == 0:
            return self
        return Expr("dropout", (self,), setting=(p, draw_seed()))

    __abs__, __pow__ = abs, pow
    __lt__, __le__, __gt__, __ge__ = lt, le, gt, ge


def draw_seed() -> Any:
    """An integer, which for the compiler stays a tensor."""
    seed = torch.randint(2**62, (), device="cpu")
    return seed if uses_operators() else int(seed)


def as_expr(value: object) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, Real):
        return Expr("number", setting=float(value))
    raise TypeError(
        f"expected an expression or a number, not {type(value).__name__}; "
        "wrap a tensor in u, v, e or shared"
    )


def u(tensor: Tensor) -> Expr:
    """The source node's row of `[num_src, ...]`."""
    return Expr("u", (), (tensor,))


def v(tensor: Tensor) -> Expr:
    """The destination node's row of `[num_dst, ...]`."""
    return Expr("v", (), (tensor,))


def e(tensor: Tensor) -> Expr:
    """The edge's row of `[num_edges, ...]`, in the order that the edges were given."""
    return Expr("e", (), (tensor,))


def shared(tensor: Tensor) -> Expr:
    """A whole tensor, the same for every edge, such as a parameter."""
    return Expr("shared", (), (tensor,))


def lookup(table: Tensor, types: Tensor) -> Expr:
    """The row of `table` that the edge's type names. `types` has an integer for each edge.

    The types are checked on the host when a tensor is first seen, and after a change in place, so
    keep that tensor between steps.
    """
    return Expr("lookup", (), (table,), types if uses_operators() else as_types(types))


def where(condition: Expr, input: Expr | float, other: Expr | float) -> Expr:
    """`input` where `condition` is true or not zero, and `other` elsewhere.

    The one that is not chosen gives no gradient, even if it is infinite or NaN.
    """
    if isinstance(condition, bool):
        raise TypeError("the condition is a bool; compare expressions with eq and ne, not == or !=")
    return Expr("where", (as_expr(condition), as_expr(input), as_expr(other)))


def concat(parts: Iterable[Expr | float]) -> Expr:
    """Joins values along their last axis. A number counts as one element."""
    return Expr("concat", [as_expr(part) for part in parts])
