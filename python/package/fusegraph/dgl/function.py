"""`dgl.function`: the built-in messages, such as `u_mul_e`, and the built-in reducers."""

from collections.abc import Callable
from itertools import permutations
from typing import Any

OPERATIONS = ("add", "sub", "mul", "div", "dot")


class BuiltinFunction:
    name: str
    out_field: Any


class MessageFunction(BuiltinFunction):
    """`operation` of `fields`, which are read at `sides`: each of those is "u", "v" or "e"."""

    def __init__(self, operation: str, sides: str, fields: tuple[Any, ...], out: Any) -> None:
        self.operation, self.sides, self.fields, self.out_field = operation, sides, fields, out
        self.name = f"copy_{sides}" if operation == "copy" else f"_{operation}_".join(sides)


class ReduceFunction(BuiltinFunction):
    def __init__(self, name: str, msg: Any, out: Any) -> None:
        self.name, self.msg_field, self.out_field = name, msg, out


def copy_u(u: Any, out: Any) -> MessageFunction:
    """The source's field."""
    return MessageFunction("copy", "u", (u,), out)


def copy_e(e: Any, out: Any) -> MessageFunction:
    """The edge's field."""
    return MessageFunction("copy", "e", (e,), out)


def _named(name: str, function: Callable[..., Any]) -> str:
    function.__name__ = function.__qualname__ = name
    globals()[name] = function
    return name


def _binary(left: str, operation: str, right: str) -> str:
    def message(lhs_field: Any, rhs_field: Any, out: Any) -> MessageFunction:
        return MessageFunction(operation, left + right, (lhs_field, rhs_field), out)

    return _named(f"{left}_{operation}_{right}", message)


def _reducer(name: str) -> str:
    return _named(name, lambda msg, out: ReduceFunction(name, msg, out))


__all__ = ["BuiltinFunction", "MessageFunction", "ReduceFunction", "copy_e", "copy_u"]
__all__ += [_binary(a, own, b) for a, b in permutations("uve", 2) for own in OPERATIONS]
__all__ += [_reducer(name) for name in ("sum", "mean", "max", "min")]
