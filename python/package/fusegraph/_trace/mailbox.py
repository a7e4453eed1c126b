"""Operations within a reducer, which is traced once for the nodes of all degrees.

A mailbox is a value of the edges whose axis of neighbours has size 1. A sum, mean, extremum,
deviation or softmax over that axis is the engine's, and gives a tensor with a row for each node
that has an edge. What depends on the neighbours' order, or mixes nodes, aborts the trace.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import _torch_functions as functions
from .._axes import is_whole, listed, reshaped, resolved, spelled_out
from .._expr import Expr, v
from .._graph import Graph
from .._products import parse_einsum
from . import edges, kinds, lowering
from .degree import Degree
from .standin import Abort, Function, InReducer, StandIn, constant, job_of, plainly, real
from .values import Value

_RESHAPES = ("view", "squeeze", "unsqueeze", "flatten", "unflatten")
_REDUCERS = {"sum": "sum", "mean": "mean", "max": "max", "min": "min", "amax": "max", "amin": "min"}


class Reducer:
    """The nodes that have an edge, which are those that DGL would call the function on."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.jobs: list[lowering.Job] = []

    @cached_property
    def degrees(self) -> Tensor:
        return self.graph.in_degrees(device=self.device)

    @cached_property
    def reached(self) -> Tensor | None:
        """Their ids, or `None` if they are all the nodes."""
        return self.degrees.nonzero().squeeze(1) if self.graph._has_unreached() else None

    @cached_property
    def count(self) -> int:
        return self.graph.num_dst_nodes() if self.reached is None else len(self.reached)

    @cached_property
    def degree(self) -> Degree:
        return Degree(lambda: self.compact(self.degrees).double(), self, is_size=True)

    def compact(self, rows: Tensor) -> Tensor:
        return rows if self.reached is None else rows.index_select(0, self.reached)

    def spread(self, rows: Tensor) -> Tensor:
        """With zeros for the other nodes."""
        if self.reached is None:
            return rows
        blank = rows.new_zeros(self.graph.num_dst_nodes(), *rows.shape[1:])
        return blank.index_copy(0, self.reached, rows)

    def mailbox(self, message: Value) -> Tensor:
        with plainly():
            floats = message.as_floats() if message.working_type() else None
            if floats is None:
                expr = reshaped(message.as_floats(torch.get_default_dtype()), (1, *message.shape))
            else:
                expr = reshaped(floats, (1, *message.shape))
            value = Value(self.graph, expr, message.dtype, message.device, message.tracked)
            value.inherit([message]).at = 1
            return self.handle(value)

    def field(self, rows: Tensor) -> Tensor:
        """A field with a row for every node."""
        with plainly():
            return self.handle(Nodes(self, rows.shape[1:], rows, everywhere=rows))

    def handle(self, value: "Value | Nodes") -> Tensor:
        new: Any = StandIn.make(value, (1, *value.shape), Box)
        new._reducer = self
        return new


class Nodes:
    """A row for each node that has an edge: from a job that may not have run, or a tensor."""

    at, is_computed, sources, kept = 0, False, (), None

    def __init__(
        self,
        reducer: Reducer,
        shape: Sequence[int],
        like: Any,
        job: lowering.Job | None = None,
        everywhere: Tensor | None = None,
        compact: Tensor | None = None,
    ) -> None:
        self.reducer, self.graph, self.shape = reducer, reducer.graph, tuple(shape)
        self.dtype, self.device = like.dtype, like.device
        self.tracked = like.requires_grad if isinstance(like, Tensor) else like.tracked
        self.job, self._everywhere, self._compact = job, everywhere, compact

    def everywhere(self, may_change: bool = False) -> Tensor:
        """With any rows for the other nodes."""
        if self.job is not None:
            lowering.run(self.reducer.jobs)
            found = self.job.take(may_change)
            return lowering.with_rows_of(found, self.shape)
        return self.reducer.spread(self.rows()) if self._everywhere is None else self._everywhere

    def with_zeros(self, may_change: bool) -> Tensor:
        if self.job is not None:
            return self.everywhere(may_change)
        rows = self.rows()
        return self.reducer.spread(rows.clone() if rows is self._everywhere else rows)

    def rows(self) -> Tensor:
        if self._compact is None:
            self._compact = self.reducer.compact(self.everywhere())
        return self._compact

    def working_type(self) -> torch.dtype | None:
        return self.dtype if self.dtype.is_floating_point else None

    def as_floats(self, dtype: torch.dtype) -> Expr:
        return v(self.everywhere().to(dtype))


class Box(InReducer):
    _reducer: Reducer

    @property
    def shape(self) -> Any:  # type: ignore[override]
        with plainly():
            sizes: list[Any] = [self._reducer.count, *self._value.shape]
        if not self._value.at:
            return torch.Size(sizes)
        sizes[self._value.at] = self._reducer.degree
        return tuple(sizes)

    def new_tensor(self, data: Any, **options: Any) -> Any:  # type: ignore[override]
        blank = torch.empty(0, dtype=self.dtype, device=self.device)
        return (
            data.to(self.dtype) if isinstance(data, Degree) else blank.new_tensor(data, **options)
        )


class _Extremum(tuple[Any, Any]):
    """What `max` gives along an axis, but that the positions depend on the neighbours' order."""

    values = property(operator.itemgetter(0))
    indices = property(operator.itemgetter(1))


class _Positions:
    def __getattr__(self, name: str) -> Any:
        raise Abort("the position of an extremum, which depends on the mailbox's order")


def _nodes(reducer: Reducer, rows: Tensor) -> Nodes:
    return Nodes(reducer, rows.shape[1:], rows, compact=rows)


def _reduce(reducer: Reducer, value: Value, how: str, keepdim: bool) -> Nodes:
    if not value.dtype.is_floating_point:
        raise TypeError("the engine reduces no integers")
    shape = [size for axis, size in enumerate(value.shape, 1) if keepdim or axis != value.at]
    message = Value(value.graph, value.as_floats(), value.dtype, value.device, value.tracked)
    job = job_of(message.inherit([value]), how)
    value.spend()
    if how != "sum" or not lowering._has_softmax(job.root):
        job.root = reshaped(
            job.root, [s for axis, s in enumerate(value.shape, 1) if axis != value.at]
        )
    reducer.jobs.append(job)
    return Nodes(reducer, shape, value, job=job)


def _across(reducer: Reducer, call: edges.Call, value: Value, dims: list[int]) -> Any:
    """A function over the neighbours, and perhaps over other axes."""
    name, handle, at, kwargs = call.name, call.args[0], value.at, call.kwargs
    if name in ("softmax", "log_softmax"):
        if "dtype" in kwargs:
            raise TypeError("a softmax has one type")
        if name == "log_softmax":
            return handle - torch.logsumexp(handle, at, True)
        tracked = value.tracked and torch.is_grad_enabled()
        weights = Value(
            value.graph, lowering.softmax(value.as_floats()), value.dtype, value.device, tracked
        )
        weights.inherit([value]).at = at
        return weights
    position = 3 if name in ("var", "std") else 2
    keepdim = call.args[position] if len(call.args) > position else kwargs.get("keepdim", False)
    if others := [dim for dim in dims if dim != at]:
        if name not in ("sum", "mean"):
            raise ValueError("it is over several axes")
        found = call.function(call.function(handle, others, True), at, True)
        return found if keepdim else found.squeeze(tuple(dims))
    if name in _REDUCERS and "dtype" not in kwargs:
        found = reducer.handle(_reduce(reducer, value, _REDUCERS[name], keepdim))
        return _Extremum((found, _Positions())) if name in ("max", "min") else found
    if name in ("var", "std"):
        unbiased = call.args[2] if len(call.args) > 2 else kwargs.get("unbiased", True)
        correction = kwargs.get("correction")
        correction = unbiased if correction is None else correction
        found = reducer.handle(_reduce(reducer, value, "std", keepdim))
        if correction:
            found = found * (reducer.degree / (reducer.degree - correction)) ** 0.5
        return found if name == "std" else found * found
    if name == "logsumexp":
        top = reducer.handle(_nodes(reducer, _reduce(reducer, value, "max", True).rows().detach()))
        found = (handle - top).exp().sum(at, True).log() + top
        return found if keepdim else found.squeeze(at)
    raise ValueError("it depends on the order of the neighbours")


def _sized(reducer: Reducer, call: edges.Call, value: Any) -> int:
    """Rewrites the sizes of `view`, `expand` or `repeat` for the rule. Gives the new `at`."""
    name, sizes = call.name, listed(call.args[1:])
    places = [i for i, size in enumerate(sizes) if isinstance(size, Degree)]
    if len(places) > 1 or not all(sizes[i].is_size for i in places):
        raise ValueError("a size is computed from the degree")
    at = places[0] if places else value.at
    if name == "view" and value.at:
        if not places:
            at = sizes.index(-1, 1)
            if sizes.count(-1) > 1 or -math.prod(sizes[1:]) != math.prod(value.shape):
                raise ValueError("the neighbours would be merged with another axis")
        sizes[at] = 1
        sizes[1:] = resolved(sizes[1:], math.prod(value.shape))
        if math.prod(sizes[1:at]) != math.prod(value.shape[: value.at - 1]):
            raise ValueError("the neighbours would move")
    elif at:
        same = 1 if name == "repeat" else -1
        if name == "view" or (value.at and (at != value.at or (places and name == "repeat"))):
            raise ValueError("the neighbours would move")
        if value.shape[at - 1] != 1 or not (places or sizes[at] == same):
            raise ValueError("the neighbours would be repeated")
        sizes[at] = 1
    call.args = (call.args[0], sizes)
    if name != "repeat":
        call.relative_sizes(reducer.count if sizes[0] != -1 else -1)
    return at


def _moved(call: edges.Call, at: int, rank: int) -> int:
    """Where the axis of neighbours is in the result of a function that does not reduce it."""
    name, args, kwargs = call.name, call.args, call.kwargs
    if name == "transpose":
        first, second = (dim % rank for dim in (*args[1:], *kwargs.values()))
        return {first: second, second: first}.get(at, at)
    if name == "permute":
        return [dim % rank for dim in listed(args[1:])].index(at)
    if name in ("unsqueeze", "squeeze", "stack"):
        (dim,) = kinds.dims_of(name, args, kwargs, rank) or list[int]()
        if name != "squeeze":
            return at + (dim <= at)
        if dim != at:
            return at - (dim < at and call.values[0].shape[dim - 1] == 1)
    elif name == "__getitem__":
        items, old, new = spelled_out(args[1], rank), 0, 0
        for item in items:
            if item is not None and old == at:
                if is_whole(item):
                    return new
                break
            old, new = old + (item is not None), new + (not isinstance(item, int))
    elif kinds.first_mixed(name, args, kwargs, rank) > at:
        return at
    raise ValueError("it depends on the order or the number of the neighbours")


def _product(reducer: Reducer, call: edges.Call) -> Any:
    """`matmul` and `einsum`, which may sum over the neighbours."""
    if call.name == "matmul":
        left, right = (own.dim() for own in call.args)
        terms = ("...ij" if left > 1 else "j", "...jk" if right > 1 else "j")
        result = "..." + "i" * (left > 1) + "k" * (right > 1)
        equation, operands = f"{','.join(terms)}->{result}", list(call.args)
    else:
        equation, operands = call.args[0], listed(call.args[1:])
    letters, result = parse_einsum(equation, [own.dim() for own in operands])
    ats = [own._value.at if isinstance(own, Box) else 0 for own in operands]
    (letter,) = {term[at] for term, at in zip(letters, ats) if at}
    for term, at, own in zip(letters, ats, operands):
        if letter in term and not at and _sizes(own)[term.index(letter)] != 1:
            raise ValueError("a tensor has an axis for the neighbours")
        if letter in term and not at and letter not in result:
            raise ValueError("a tensor has an axis for the neighbours")
    kept = result if letter in result else result[0] + letter + result[1:]
    call.become(torch.einsum, f"{','.join(letters)}->{kept}", *operands)
    found = _by_rule(reducer, call)
    found.at = kept.index(letter)
    return found if letter in result else _reduce(reducer, found, "sum", False)


def _sizes(own: Tensor) -> Sequence[int]:
    return (0, *own._value.shape) if isinstance(own, Box) else own.shape


def _by_rule(reducer: Reducer, call: edges.Call) -> Any:
    is_real = [not isinstance(own, Box) for own in kinds.tensors_in((call.args, call.kwargs))]
    rows = reducer.count if any(is_real) else -1
    return call.by_rule(lambda own: v(reducer.spread(own)), rows)


def _on_mailbox(reducer: Reducer, call: edges.Call) -> Any:
    name, first = call.name, call.values[0]
    boxes = [value for value in call.values if value.at]
    if name in ("matmul", "einsum"):
        return _product(reducer, call)
    if name in edges.CASTS:
        return edges.cast(call)
    if name.endswith("_like") and name.removesuffix("_like") in kinds.FILLED and not call.kwargs:
        number: Any = (
            call.args[1] if name == "full_like" else kinds.FILLED[name.removesuffix("_like")]
        )
        filled = constant(reducer.graph, first.shape, number, first)
        filled.at = first.at
        return filled
    if name in ("view", "expand", "repeat"):
        at = _sized(reducer, call, first)
    else:
        at, rank = boxes[0].at, len(boxes[0].shape) + 1
        if any((own.at, len(own.shape) + 1) != (at, rank) for own in boxes):
            raise ValueError("the axes of neighbours do not meet")
        if name in kinds.DIMS and name not in kinds.VIEWS and name not in ("cat", "stack"):
            if at in (dims := kinds.dims_of(name, call.args, call.kwargs, rank) or [0]):
                if 0 in dims:
                    raise ValueError("it mixes the nodes")
                return _across(reducer, call, boxes[0], dims)
        if name in ("cat", "stack") and len(boxes) != len(call.args[0]):
            raise ValueError("a part has no axis of neighbours")
        for own in kinds.tensors_in((call.args, call.kwargs)) if name in edges._ALIGNED else ():
            if own.dim() >= rank - at and _sizes(own)[at - rank] != 1:
                raise ValueError("a tensor has an axis for the neighbours")
        at = _moved(call, at, rank)
    found = _by_rule(reducer, call)
    for value in found if isinstance(found, tuple) else [found]:
        value.at = at
    return found


def _on_nodes(reducer: Reducer, call: edges.Call) -> Any:
    name, first = call.name, call.values[0]
    if name.startswith("new_") or name.endswith("_like"):
        blank = (
            first.rows()
            if name.endswith("_like")
            else torch.empty(0, dtype=first.dtype, device=first.device)
        )
        return call.function(blank, *call.args[1:], **call.kwargs)
    if name in ("view", "expand"):
        call.relative_sizes(reducer.count if listed(call.args[1:])[0] != -1 else -1)
    rank = max(len(value.shape) for value in call.values) + 1

    def has_rows(own: Tensor) -> bool:
        if isinstance(own, Box):
            return True
        return name in edges._ALIGNED and own.dim() == rank and len(own) == reducer.count

    if not kinds.keeps_rows(name, call.args, call.kwargs, has_rows):
        raise ValueError("it mixes the nodes")
    if name in _RESHAPES and first.job is not None:
        shape = functions.RULES[name](_blank(first.shape), *call.args[1:], **call.kwargs)._setting
        return Nodes(reducer, first.shape if shape is None else shape, first, job=first.job)
    if name == "squeeze" and len(call.args) == 1 and not call.kwargs:
        call.args = (call.args[0], tuple(range(1, rank)))
    found = call.function(*real(call.args), **real(call.kwargs))
    return kinds.mapped(found, lambda rows: _nodes(reducer, rows))


def _blank(shape: Sequence[int]) -> Expr:
    blank = Expr("blank")
    blank._shape = tuple(shape)
    return blank


def _with_degrees(reducer: Reducer, call: edges.Call) -> None:
    """Makes each number that comes from the degree a value of the nodes."""
    tensors = kinds.tensors_in((call.args, call.kwargs))
    rank = max(own.dim() for own in tensors)
    dtype = next((own.dtype for own in tensors if own.is_floating_point()), torch.float32)

    def convert(degree: Degree) -> Tensor:
        value = _nodes(reducer, degree.values().to(dtype).view(-1, *[1] * (rank - 1)))
        call.values.append(value)
        return reducer.handle(value)

    call.args, call.kwargs = kinds.mapped((call.args, call.kwargs), convert, Degree)


def _apply(reducer: Reducer, call: edges.Call) -> Any:
    call.simplify()
    if call.name in kinds.ELEMENTWISE:
        _with_degrees(reducer, call)
    sizes = listed(call.args[1:]) if call.name in ("expand", "repeat") else ()
    if any(value.at for value in call.values) or any(isinstance(own, Degree) for own in sizes):
        return _on_mailbox(reducer, call)
    return _on_nodes(reducer, call)


def apply(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], own: Any) -> Any:
    reducer = next(handle._reducer for handle in own if isinstance(handle, Box))
    if reducer.jobs is None:
        raise RuntimeError("a reducer has kept a part of its mailbox, which ended with its call")
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        raise Abort("an autograd.Function")
    others: Callable[[Any], Any] = lambda h: h if isinstance(h, Box) else real(h)
    try:
        with plainly():
            if not all(isinstance(handle, Box) for handle in own):
                args, kwargs = kinds.mapped((tuple(args), dict(kwargs)), others, StandIn)
                own = [handle for handle in own if isinstance(handle, Box)]
            target = args[0] if kinds.changes_in_place(function, kwargs) else None
            if target is not None:
                if not isinstance(target, Box) or "_is_viewed" in vars(target):
                    raise ValueError("a change in place would not reach a view")
                function = kinds.IN_PLACE.get(function, function)
                kwargs = {key: item for key, item in kwargs.items() if key != "inplace"}
            call = edges.Call(function, args, kwargs, own)
            if not call.name or kinds.changes_in_place(function, kwargs):
                raise TypeError("no rule")
            found = kinds.mapped(_apply(reducer, call), reducer.handle, Value | Nodes)
            if call.name in kinds.VIEWS:
                for handle in kinds.tensors_in([args[0], found]):
                    vars(handle)["_is_viewed"] = True
            if target is None:
                return found
            target._value = found._value
            return target
    except edges.DECLINED:
        raise Abort(edges.describe(function)) from None
