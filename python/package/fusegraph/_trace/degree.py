"""The size of a mailbox's axis of neighbours, which differs from node to node."""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from .standin import Abort, InReducer, dispatch, plainly

_FUNCTIONS = {"log", "log1p", "log2", "log10", "sqrt", "rsqrt", "exp", "reciprocal", "square"}
_OPERATORS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "truediv": operator.truediv,
    "pow": operator.pow,
}
_UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"}


class Degree:
    """A number for each node, computed from its degree, which code takes to be one number."""

    def __init__(
        self, values: Callable[[], Tensor], reducer: object, is_size: bool = False
    ) -> None:
        self.values, self._reducer, self.is_size = values, reducer, is_size

    def _derive(self, function: Callable[..., Tensor], *operands: Any) -> "Degree":
        def values() -> Tensor:
            with plainly():
                return function(*(x.values() if isinstance(x, Degree) else x for x in operands))

        return Degree(values, self._reducer)

    def _combine(self, function: Callable[..., Tensor], *operands: Any) -> Any:
        if any(isinstance(own, InReducer) for own in operands):
            return NotImplemented
        if any(getattr(own, "ndim", 0) for own in operands if not isinstance(own, Degree)):
            self._refuse()
        return self._derive(function, *operands)

    def _refuse(self, *_: Any) -> NoReturn:
        raise Abort("the mailbox's size as a Python number")

    __bool__ = __int__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __eq__ = __ne__ = __floordiv__ = __mod__ = __format__ = _refuse
    __hash__ = object.__hash__

    def __neg__(self) -> "Degree":
        return self._derive(torch.neg, self)

    def to(self, *_: Any, **__: Any) -> "Degree":
        return self._derive(lambda values: values, self)

    def __getattr__(self, name: str) -> Callable[[], "Degree"]:
        if name in ("float", "double"):
            return self.to
        if name not in _FUNCTIONS:
            raise AttributeError(name)
        return lambda: self._derive(getattr(torch, name), self)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = _UFUNCS.get(ufunc.__name__, ufunc.__name__)
        function = getattr(torch, name) if name in _FUNCTIONS else _OPERATORS.get(name)
        if function is None or method != "__call__" or options:
            self._refuse()
        plain = [own if isinstance(own, Degree) else math.fsum([own]) for own in operands]
        return self._derive(function, *plain)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(issubclass(own, InReducer) for own in types):
            return dispatch(func, args, kwargs or {})
        name = func.__name__.strip("_")
        own = next(own for own in args if isinstance(own, Degree))
        function = (
            func if name in _FUNCTIONS else _OPERATORS.get({"div": "truediv"}.get(name, name))
        )
        return own._refuse() if function is None or kwargs else own._combine(function, *args)


for _name, _function in _OPERATORS.items():
    setattr(Degree, f"__{_name}__", lambda a, b, f=_function: a._combine(f, a, b))
    setattr(Degree, f"__r{_name}__", lambda a, b, f=_function: a._combine(f, b, a))
