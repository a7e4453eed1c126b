"""The tensor class that stands for a value, and the trace of one call of a function."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._axes import listed
from .._expr import Expr, as_expr, shared
from .._graph import Graph
from . import kinds, lowering
from .report import FusionEntry
from .values import Value, plainly

Function = Callable[..., Any]
Result = TypeVar("Result")
HANDLERS: list[Function] = []
"""For values of edges, and for those within a reducer. They are written in terms of this file."""
_METADATA = {
    *(getattr(Tensor, name).__get__ for name in ("layout", "is_sparse", "is_meta", "is_nested")),
    *(getattr(Tensor, name) for name in ("element_size", "is_complex", "get_device")),
    torch.is_complex,
    torch.is_floating_point,
    torch.result_type,
}


class Abort(BaseException):
    """The function must start again on real tensors. Its own `except Exception` lets this by."""


class _Active(threading.local):
    trace: "Trace | None" = None


active = _Active()


class StandIn(Tensor):
    """It has the shape, type and device of its value, and no memory."""

    _value: Any
    _size: Any

    @staticmethod
    def make(value: Any, size: Sequence[Any], kind: "type[StandIn] | None" = None) -> "StandIn":
        new = Tensor._make_wrapper_subclass(  # type: ignore[attr-defined, unused-ignore]
            kind or StandIn, size, dtype=value.dtype, device=value.device
        )
        new._value, new._size = value, torch.Size(size)
        return new

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return dispatch(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Compiled code reaches here, below autograd, where `_Deferred` has given us a history."""

        def rows(own: StandIn) -> Tensor:
            value = own._value
            if active.trace is not None or type(own) is not StandIn:
                reason = f"{func} in compiled code"
                if active.trace is not None:
                    active.trace.aborted = reason
                raise Abort(reason)
            return (value.rows() if value.is_computed else value.compute(value.expr)).detach()

        args, kwargs = kinds.mapped((tuple(args), dict(kwargs or {})), rows, StandIn)
        return func(*args, **kwargs)

    shape = property(lambda self: self._size)  # type: ignore[assignment]
    dtype = property(lambda self: self._value.dtype)  # type: ignore[assignment]
    device = property(lambda self: self._value.device)  # type: ignore[assignment]
    is_cuda = property(lambda self: self.device.type == "cuda")  # type: ignore[assignment]
    ndim = property(lambda self: len(self._value.shape) + 1)  # type: ignore[assignment]
    mT = property(lambda self: self.transpose(-1, -2))  # type: ignore[assignment]

    @property
    def requires_grad(self) -> bool:
        value = self._value
        return value.rows().requires_grad if value.is_computed else value.tracked

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def size(self, dim: int | None = None) -> Any:  # type: ignore[override]
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.shape.numel()

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return real(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return real(self).__deepcopy__(memo)

    ndimension, __hash__ = dim, Tensor.__hash__


def _operator(function: Function, is_reflected: bool = False) -> Function:
    if is_reflected:
        return lambda self, other: dispatch(function, (other, self), {})
    return lambda *args, **kwargs: dispatch(function, args, kwargs)


# Python's operators, and the commonest methods, which are quicker without PyTorch in between.
_OPERATORS: dict[str, Function] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "truediv": torch.div,
    "pow": torch.pow,
    "matmul": torch.matmul,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "mod": torch.remainder,
    "floordiv": torch.floor_divide,
}
for _name, _function in _OPERATORS.items():
    setattr(StandIn, f"__{_name}__", _operator(_function))
    setattr(StandIn, f"__r{_name}__", _operator(_function, is_reflected=True))
    if _in_place := getattr(Tensor, _function.__name__ + "_", None):
        setattr(StandIn, f"__i{_name}__", _operator(_in_place))
for _name in ("lt", "le", "gt", "ge", "neg", "abs"):
    setattr(StandIn, f"__{_name}__", _operator(getattr(torch, _name)))
for _name in ("sum", "unsqueeze", "view", "reshape", "expand", "repeat", "softmax", "__getitem__"):
    setattr(StandIn, _name, _operator(getattr(Tensor, _name)))
StandIn.__invert__ = _operator(torch.bitwise_not)  # type: ignore[method-assign]


class InReducer(StandIn):
    """Stands for a mailbox, or for what a reducer has for each node."""


def dispatch(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function in _METADATA:
        with plainly():
            return function(*args, **kwargs)
    own = [t for t in kinds.tensors_in((args, kwargs)) if isinstance(t, StandIn)]
    if not own:
        raise TypeError(f"{function} has an edge's value in a container other than a list or tuple")
    return HANDLERS[any(isinstance(t, InReducer) for t in own)](function, args, kwargs, own)


def real(tree: Any) -> Any:
    """The same, with rows in place of each stand-in."""
    return kinds.mapped(tree, lambda own: own._value.rows(), StandIn)


def value_of(graph: Graph, tensor: "Tensor | Value") -> Value:
    """A tensor with a row for each edge of `graph`, whether or not it is a stand-in."""
    value = tensor._value if isinstance(tensor, StandIn) else tensor
    if isinstance(value, Value):
        if value.graph is graph:
            return value.use()
        value = value.rows()
    with plainly():
        return Value.leaf(graph, "e", value)


def constant(graph: Graph, shape: Sequence[int], number: float, like: Any) -> Value:
    if all(size == 1 for size in shape):
        expr = as_expr(number).reshape(*shape) if shape else as_expr(number)
    else:
        expr = shared(torch.full(tuple(shape), number, dtype=like.dtype, device=like.device))
    return Value(graph, expr, like.dtype, like.device, False)


class _Deferred(torch.autograd.Function):
    """Gives a stand-in a history, for code that does not ask us before it reads a tensor, such as
    an `autograd.Function`. Our own operations never use it."""

    @staticmethod
    def forward(ctx: Any, handle: StandIn, *tensors: Tensor) -> StandIn:
        value = handle._value
        ctx.value = Value(value.graph, value.expr, value.dtype, value.device, True)
        ctx.value.kept, ctx.order = value.kept, [value.kept[id(own)] for own in tensors]
        ctx.mark_dirty(handle)
        return handle

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            # An alias of each takes only its own share, where one tensor comes from another.
            aliases = [own.copy.view_as(own.copy) for own in ctx.order]
            swap = {id(t): a for own, a in zip(ctx.order, aliases) for t in (own.tensor, own.copy)}
            expr = lowering.substituted(ctx.value.expr, lambda own: swap.get(id(own), own))
            rows = ctx.value.compute(expr)
        found = torch.autograd.grad(rows, aliases, upstream, create_graph=again, allow_unused=True)
        return None, *found


def _release(handle: StandIn) -> None:
    """Makes a stand-in fit for any code."""
    value = handle._value
    value.freeze()
    if not value.tracked or handle.__dict__.setdefault("_is_released", False):
        return
    handle._is_released = True  # type: ignore[attr-defined]
    with torch.enable_grad():
        if value.is_computed:
            _Forwarded.apply(handle, value.rows())
        elif tracked := [own for own in lowering.tensors_of(value.expr) if own.requires_grad]:
            _Deferred.apply(handle, *tracked)


class _Forwarded(torch.autograd.Function):
    """Like `_Deferred`, for a value that has its rows."""

    @staticmethod
    def forward(ctx: Any, handle: StandIn, rows: Tensor) -> StandIn:
        ctx.mark_dirty(handle)
        return handle

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, upstream


def handle_of(value: Value) -> Tensor:
    """What code sees of a value. Outside a trace, that is its rows if it has them."""
    trace = active.trace
    if trace is not None and trace.graph is not value.graph:
        trace = None
    with plainly():
        if trace is None:
            value.freeze()
            if value.is_computed:
                return value.rows()
        family = (value.root or value).handles
        handle = next((h for own in family if (h := own()) is not None and h._value is value), None)
        if handle is None:
            handle = StandIn.make(value, value.with_shape(value.graph.num_edges()))
            family.append(weakref.ref(handle))
            if trace is not None:
                trace.handles.append(family[-1])
        if trace is None:
            _release(handle)
        return handle


class Trace(TorchFunctionMode):
    """One call of a function on one relation. As a mode, it also sees the function's constants
    for each edge, and what it changes in place."""

    def __init__(self, entry: FusionEntry, graph: Graph, is_real: bool = False) -> None:
        super().__init__()
        self.entry, self.graph, self.is_real = entry, graph, is_real
        self.handles: list[weakref.ref[StandIn]] = []
        self.tracks = torch.is_grad_enabled()
        self.edges = graph.num_edges()
        self.aborted: str | None = None

    def give(self, value: Value) -> Tensor:
        """The argument that the function gets for a value."""
        return value.rows() if self.is_real else handle_of(value)

    def value(self, expr: Expr) -> Value:
        with plainly():
            reads = lowering.tensors_of(expr)
            tracked = self.tracks and any(own.requires_grad for own in reads)
            return Value(self.graph, expr, reads[0].dtype, reads[0].device, tracked)

    def read(self, side: str, tensor: "Tensor | Value") -> Tensor:
        with plainly():
            if side == "e":
                return self.give(value_of(self.graph, tensor))
            return self.give(Value.leaf(self.graph, side, real(tensor)))

    def ends(self, side: str, ids: Tensor) -> Tensor:
        """The ids of the edges' sources or destinations, by which code may gather and scatter."""
        with plainly():
            value = Value.leaf(self.graph, "e", ids)
            value.end = side
            return self.give(value)

    def protect(self, targets: Sequence[Any]) -> None:
        """Call before `targets` are changed in place."""
        with plainly():
            bases = {id(t if t._base is None else t._base) for t in kinds.tensors_in(targets)}
            for own in self.handles:
                if (handle := own()) is not None and not handle._value.is_computed:
                    reads = lowering.tensors_of(handle._value.expr)
                    if any(id(t if t._base is None else t._base) in bases for t in reads):
                        handle._value.freeze()

    def _constant(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor | None:
        number = kinds.FILLED[name]
        if number is None and len(args) == 2:
            args, number = args[:1], args[1]
        size = listed(args)
        if size[:1] != [self.edges] or type(number) not in (int, float):
            return None
        if kwargs.keys() - {"dtype", "device"}:
            return None
        like = getattr(torch, name)(*[(0,), number][: 1 + (name == "full")], **kwargs)
        if not like.is_floating_point():
            return None
        return handle_of(constant(self.graph, size[1:], number, like))  # type: ignore[arg-type]

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(issubclass(own, StandIn) for own in types):
            return dispatch(func, args, kwargs)
        if func in (torch.ones, torch.zeros, torch.full):
            if (found := self._constant(func.__name__, args, kwargs)) is not None:
                return found
        elif kinds.changes_in_place(func, kwargs):
            self.protect([args[:1], kwargs.get("out")])
        return func(*args, **kwargs)

    def call(self, function: Callable[["Trace"], Result]) -> Result:
        if self.is_real:
            return function(self)
        outer, active.trace = active.trace, self
        try:
            with self:
                return function(self)
        finally:
            active.trace = outer

    def close(self) -> None:
        """Call once the arguments and results are let go. The function has kept what is left."""
        with plainly():
            for own in self.handles:
                if (handle := own()) is not None:
                    _release(handle)


def trace(entry: FusionEntry, graph: Graph, function: Callable[[Trace], Result]) -> Result:
    """Calls `function`, which reads its arguments from the trace, and returns no stand-in."""
    entry.calls += 1
    own = Trace(entry, graph, is_real=graph.num_edges() == 0)
    try:
        result = own.call(function)
    except (Abort, RuntimeError) as error:
        # TorchScript turns any exception into a `RuntimeError`.
        if not isinstance(error, Abort) and own.aborted is None:
            raise
        entry._refuse(own.aborted or str(error))
        return Trace(entry, graph, is_real=True).call(function)
    own.close()
    return result


def job_of(value: Value, how: str) -> lowering.Job:
    """The reduction of a value at the destinations, in its own type if that is floating."""
    with plainly():
        dtype = value.working_type() or torch.get_default_dtype()
        root = lowering.anchored(value.as_floats(dtype), dtype, value.device)
    value.spend()
    return lowering.Job(value.graph, root, how)


def softmax_of(value: Value, norm_by: str = "dst") -> Value:
    with plainly():
        score = lowering.anchored(value.as_floats(), value.dtype, value.device)
    tracked = value.tracked and torch.is_grad_enabled()
    weights = lowering.softmax(score, norm_by)
    return Value(value.graph, weights, value.dtype, value.device, tracked).inherit([value])


def on_edges(entry: FusionEntry, graph: Graph, function: Function, argument: Expr) -> Value:
    """A user's network, applied to an expression."""
    return trace(entry, graph, lambda own: value_of(graph, function(own.give(own.value(argument)))))
