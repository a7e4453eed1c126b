"""Expressions over the ends of an edge."""

from collections.abc import Iterable, Sequence
from numbers import Real

import torch
from torch import Tensor


class Expr:
    """A value for each edge, which is not computed until an operation runs it.

    Start from `u`, `v`, `e` and `shared`, and combine with `+ - * /`, numbers and the methods here.
    A value has the shape of a tensor's row, and values broadcast as in NumPy.
    """

    __slots__ = ("_children", "_name", "_setting", "_tensors")

    def __init__(
        self,
        name: str,
        children: Sequence["Expr"] = (),
        tensors: Sequence[Tensor] = (),
        setting: object = None,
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

    def elu(self) -> "Expr":
        """`x` above zero, and `e^x - 1` otherwise."""
        return Expr("elu", (self,))

    def sigmoid(self) -> "Expr":
        """`1 / (1 + e^-x)`."""
        return Expr("sigmoid", (self,))

    def tanh(self) -> "Expr":
        """The hyperbolic tangent."""
        return Expr("tanh", (self,))

    def sum(self) -> "Expr":
        """The sum over the last axis, which is kept with size 1."""
        return Expr("sum", (self,))

    def dot(self, other: "Expr") -> "Expr":
        """The dot product over the last axis, which is kept with size 1."""
        return Expr("dot", (self, as_expr(other)))

    def matmul(self, weight: Tensor) -> "Expr":
        """The product with a `[width, out]` matrix, taken once for each node where it can be."""
        return Expr("matmul", (self,), (weight,))

    def reshape(self, *shape: int) -> "Expr":
        """The same elements in another shape, such as `[heads, width]` after a product."""
        if any(size < 0 for size in shape):
            raise ValueError(f"reshape takes no negative size, but got {shape}")
        return Expr("reshape", (self,), setting=shape)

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


def draw_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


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


def concat(parts: Iterable[Expr | float]) -> Expr:
    """Joins values along their last axis. A number counts as one element."""
    return Expr("concat", [as_expr(part) for part in parts])
