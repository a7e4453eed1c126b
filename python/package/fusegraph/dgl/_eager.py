"""Keeps `torch.compile` out of this package: it breaks its graph at each of our calls."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from .._compiling import is_compiling
from .._trace.standin import real


def eagerly(function: Callable[..., Any]) -> Callable[..., Any]:
    # Compiled code cannot take an expression, so it gets the rows.
    outside = torch._disable_dynamo(lambda *args, **kwargs: real(function(*args, **kwargs)))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # The compiler passes over a function that does not name `torch`, and enters its callees.
        if torch and is_compiling():
            return outside(*args, **kwargs)
        return function(*args, **kwargs)

    # The compiler counts its attempts by code object, and would give up on a shared one.
    own: Any = call
    own.__code__ = own.__code__.replace(co_name=function.__name__)
    return own


def eager_methods(kind: type, *names: str) -> None:
    """Those names, or else the public methods that the class itself defines."""
    for name in names or [own for own in vars(kind) if own[0] != "_"]:
        if isinstance(method := getattr(kind, name), FunctionType):
            setattr(kind, name, eagerly(method))


def eager_functions(space: dict[str, Any]) -> None:
    """A module's public functions. Each is replaced at its home too, where `pickle` looks."""
    for name in space["__all__"]:
        function = space[name]
        if isinstance(function, FunctionType) and not hasattr(function, "__wrapped__"):
            home, space[name] = vars(sys.modules[function.__module__]), eagerly(function)
            if home.get(called := function.__name__) is function:
                home[called] = space[name]
