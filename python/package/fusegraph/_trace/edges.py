"""Operations on stand-ins for the values of edges.

Each is tried in three ways: as a step of the expression; on the nodes' rows, if it reads one end
of the edges and treats each row alone; and at last on the edges' rows, which a trace reports.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from .. import _torch_functions as functions
from .._axes import listed, resolved
from .._expr import Expr, e, lookup, shared
from .._graph import Graph
from .._products import parse_einsum
from .._shapes import shape_of
from ..ops import update_all
from . import kinds, lowering
from .standin import (
    Abort,
    Function,
    StandIn,
    active,
    constant,
    handle_of,
    job_of,
    plainly,
    real,
)
from .values import Value

DECLINED = (TypeError, ValueError, IndexError, KeyError, AttributeError, ZeroDivisionError)
"""How a rule says that it does not apply. If the call itself is wrong, PyTorch then says why."""
# All of their tensors have the edges as axis 0, or broadcast against those that do.
_ALIGNED = {*functions.ELEMENTWISE, "cat", "stack", "cross", "cosine_similarity"}
_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_not": "logical_not"}


class Call:
    """An operation whose stand-ins are all on one relation."""

    __slots__ = ("args", "function", "graph", "kwargs", "name", "values")

    def __init__(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], own: list[StandIn]
    ) -> None:
        self.function, self.args, self.kwargs = function, tuple(args), functions.keywords(kwargs)
        self.name: str = kinds.NAMES.get(function, "")
        self.values: list[Any] = [handle._value for handle in own]
        self.graph: Graph = self.values[0].graph

    def become(self, function: Function, *args: Any) -> None:
        self.function, self.name, self.args = function, kinds.NAMES[function], args

    def simplify(self) -> None:
        """Replaces a spelling by the function that the rules know."""
        name, args = self.name, self.args
        if name in ("max", "min") and len(args) == 2 and isinstance(args[1], Tensor):
            self.become(torch.maximum if name == "max" else torch.minimum, *args)
        elif name == "hstack" and all(own.dim() > 1 for own in args[0]):
            self.become(torch.cat, args[0], 1)
        elif name == "where_self":
            self.become(torch.where, args[1], args[0], *args[2:])
        elif name in ("view_as", "reshape_as", "expand_as") and isinstance(args[0], StandIn):
            function = Tensor.expand if name == "expand_as" else Tensor.reshape
            self.become(function, args[0], args[1].shape)
            self.values = [args[0]._value]
        elif name in _LOGICAL and all(t.dtype is torch.bool for t in kinds.tensors_in(args)):
            self.become(getattr(torch, _LOGICAL[name]), *args)

    def relative_sizes(self, rows: int) -> None:
        """Writes the sizes of `view` and `expand` with -1 for axis 0."""
        first, *sizes = listed(self.args[1:] or [self.kwargs.pop("shape")])
        count = math.prod(self.values[0].shape)
        if self.name == "view":
            sizes = list(resolved(sizes, count))
        if first not in (-1, rows) or (self.name == "view" and math.prod(sizes) != count):
            raise ValueError("axis 0 would change")
        self.args = (self.args[0], (-1, *sizes))

    def working_type(self) -> tuple[torch.dtype, torch.dtype]:
        """The type that the engine computes in, and the type of the result."""
        tensors = kinds.tensors_in((self.args, self.kwargs))
        if self.name in kinds.WEIGHTED and tensors[0].dtype.is_floating_point:
            floats = [tensors[0].dtype]
        else:
            floats = [own.dtype for own in tensors if own.dtype.is_floating_point and own.dim()]
        if floats:
            dtype = floats[0] if len(set(floats)) == 1 else reduce(torch.promote_types, floats)
            return dtype, torch.bool if self.name in kinds.BOOLEAN else dtype
        # Comparisons, which are still in the type of what they compared.
        working = next(filter(None, (value.working_type() for value in self.values)), None)
        if working is None or any(own.dtype is not torch.bool for own in tensors):
            raise TypeError("the engine does not compute with integers")
        if self.name in kinds.BOOLEAN or self.name in kinds.VIEWS:
            return working, torch.bool
        if self.name == "where" and all(type(own) is float for own in self.args[1:]):
            return torch.get_default_dtype(), torch.get_default_dtype()
        raise TypeError("the engine does not compute with booleans")

    def by_rule(self, with_rows: Callable[[Tensor], Expr], rows: int) -> Any:
        """The rule's values. `with_rows` takes a real tensor that has `rows` along axis 0."""
        name, (working, dtype), device = self.name, self.working_type(), self.values[0].device
        tensors = kinds.tensors_in((self.args, self.kwargs))
        rank = max(own.dim() for own in tensors)
        per_row: list[Tensor] = []
        if name == "einsum":
            operands = listed(self.args[1:])
            terms, result = parse_einsum(self.args[0], [own.dim() for own in operands])
            per_row = [own for own, term in zip(operands, terms) if term[:1] == result[:1] != ""]
        elif name == "matmul":
            per_row = [own for own in tensors if own.dim() == rank > 2 and len(own) == rows]
        elif name == "bilinear":
            per_row = tensors[:2]

        def convert(own: Tensor) -> Expr | Tensor:
            if isinstance(own, StandIn):
                if name in _ALIGNED and own.dim() != rank:
                    raise ValueError("the edges would not be axis 0")
                return own._value.as_floats(working)
            if name == "__getitem__":
                raise TypeError("an index is a tensor")
            is_per_row = any(own is other for other in per_row)
            if own.dtype is not working or own.device != device:
                if own.device != device and own.dim():
                    raise ValueError("the devices differ")
                own = own.to(device, working)
            if own.requires_grad and not torch.is_grad_enabled():
                own = own.detach()
            if is_per_row or (name in _ALIGNED and own.dim() == rank and len(own) == rows):
                if len(own) != rows:
                    raise ValueError("the rows differ")
                return with_rows(own)
            if name not in _ALIGNED:
                return own
            if name in ("cat", "stack") or (own.dim() == rank and len(own) != 1):
                raise ValueError("the rows differ")
            return shared(own[0] if own.dim() == rank else own)

        if len(tensors) > 1 and name in functions.ELEMENTWISE:
            _check_broadcast([_row_shape(own, rank) for own in tensors])
        args, kwargs = kinds.mapped((self.args, self.kwargs), convert)
        found = functions.RULES[name](*args, **kwargs)
        tracked = dtype.is_floating_point and torch.is_grad_enabled()
        tracked = tracked and any(own.requires_grad for own in tensors)

        def wrap(expr: Expr) -> Value:
            return Value(self.graph, expr, dtype, device, tracked).inherit(self.values)

        return tuple(map(wrap, found)) if isinstance(found, tuple) else wrap(found)

    def hoisted(self) -> Any:
        """The function's values from the tensors that its stand-ins read."""
        leaves = [value.leaf_tensor() for value in self.values]
        sides = {leaf and leaf[0] for leaf in leaves}
        if None in sides or self.name == "dropout":
            raise ValueError("it must run on the edges")
        if len(sides) > 1:
            if any(own.dtype.is_floating_point or math.prod(own.shape) > 1 for own in self.values):
                raise ValueError("it must run on the edges")
            # Ids and labels, with one number for each edge.
            for value in self.values:
                value.rows()
            sides = {"e"}
        side, edges = str(sides.pop()), self.graph.num_edges()
        rank = max(len(value.shape) for value in self.values) + 1

        def has_rows(own: Any) -> bool:
            if isinstance(own, StandIn):
                return True
            fits = side == "e" and self.name not in kinds.WEIGHTED and self.name in _ALIGNED
            return fits and own.dim() == rank and len(own) == edges

        if not kinds.keeps_rows(self.name, self.args, self.kwargs, has_rows):
            raise ValueError("it mixes the edges")
        args, kwargs = kinds.mapped(
            (self.args, self.kwargs), lambda own: own._value.leaf_tensor()[1], StandIn
        )
        found = self.function(*args, **kwargs)
        return kinds.mapped(found, lambda own: Value.leaf(self.graph, side, own))


def _row_shape(own: Tensor, rank: int) -> Sequence[int]:
    return own._value.shape if isinstance(own, StandIn) else own.shape[own.dim() == rank :]


def _check_broadcast(shapes: Sequence[Sequence[int]]) -> None:
    for axis in range(1, max(map(len, shapes)) + 1):
        if len({own[-axis] for own in shapes if len(own) >= axis} - {1}) > 1:
            raise ValueError("the shapes do not broadcast")


def cast(call: Call) -> Any:
    """`to` and its relatives, `clone`, `contiguous` and `detach`."""
    if not isinstance(call.args[0], StandIn):
        if call.name not in ("to", "type_as"):
            raise TypeError("no cast")
        return call.args[0].to(call.args[1].device, call.args[1].dtype)
    name, handle, value = call.name, call.args[0], call.args[0]._value
    if name == "contiguous":
        return handle
    dtype, expr, tracked = value.dtype, None, value.tracked and torch.is_grad_enabled()
    if name == "detach":
        expr, tracked = lowering.substituted(value.expr, Tensor.detach), False
    elif name != "clone":

        def blank(own: Any) -> Tensor:
            return torch.empty(0, dtype=own.dtype, device=own.device)

        args, kwargs = kinds.mapped((call.args, call.kwargs), blank)
        like = call.function(*args, **kwargs)
        if not isinstance(like, Tensor):
            return like
        if like is args[0]:
            return handle
        dtype = like.dtype
        working = value.working_type()
        loses = value.dtype.is_floating_point and dtype.itemsize < value.dtype.itemsize
        if like.device != value.device or not dtype.is_floating_point or loses or working is None:
            raise ValueError("the engine computes in one type, on one device")
        if value.dtype is torch.bool and dtype.itemsize < working.itemsize:
            raise ValueError("the comparison would lose digits")
    if value.working_type() is None or (value.is_computed and name == "clone"):
        raise ValueError("it needs no expression")
    if expr is None:
        expr = value.as_floats(dtype if dtype.is_floating_point else None)
    new = Value(call.graph, expr, dtype, value.device, tracked).inherit([value])
    new.at = value.at
    return new


def _filled(call: Call) -> Any:
    """`zeros_like`, `new_ones` and their relatives."""
    name, value, args = call.name, call.args[0]._value, list(call.args[1:])
    number = kinds.FILLED[name.removeprefix("new_").removesuffix("_like")]
    if number is None:
        number = call.kwargs.pop("fill_value") if "fill_value" in call.kwargs else args.pop()
    size = listed(args) if name.startswith("new_") else call.args[0].shape
    options = {"dtype": value.dtype, "device": value.device} | call.kwargs
    like = torch.empty(0, **options)
    if list(size[:1]) == [call.graph.num_edges()] and active.trace is not None:
        if like.is_floating_point() and not like.requires_grad and isinstance(number, int | float):
            return constant(call.graph, size[1:], number, like)
    return torch.full(tuple(size), number, **options)


def _new_tensor(call: Call) -> Tensor:
    value = call.args[0]._value
    blank = torch.empty(0, dtype=value.dtype, device=value.device)
    return blank.new_tensor(*real(call.args[1:]), **call.kwargs)


def _gathered(call: Call) -> Any:
    """A real table's rows, by ids that differ from edge to edge."""
    name, args = call.name, call.args
    if name == "embedding":
        ids, table = args[:2]
        options = (call.kwargs.get(key) for key in ("max_norm", "scale_grad_by_freq", "sparse"))
        if any(options) or call.kwargs.get("padding_idx") is not None:
            raise ValueError("the embedding has options")
    elif name == "index_select":
        table, dim, ids = args
        if dim % table.dim():
            raise ValueError("it selects along another axis")
    else:
        table, ids = args
    if isinstance(table, StandIn) or not isinstance(ids, StandIn) or ids.dim() != 1:
        raise TypeError("no table")
    if ids.dtype not in (torch.int64, torch.int32):
        raise TypeError("no ids")
    value, graph = ids._value, call.graph
    counts = {"u": graph.num_src_nodes(), "v": graph.num_dst_nodes()}
    if value.end and len(table) >= counts[value.end]:
        return Value.leaf(graph, value.end, table[: counts[value.end]])
    side, chosen = value.leaf_tensor()
    is_narrow = math.prod(table.shape[1:]) <= 1 or not table.is_floating_point()
    if side != "e" or is_narrow or len(table) > len(chosen):
        return Value.leaf(graph, side, table[chosen])
    tracked = table.requires_grad and torch.is_grad_enabled()
    return Value(graph, lookup(table, chosen), table.dtype, table.device, tracked)


def _scattered(call: Call) -> Tensor:
    """A reduction by the destinations' ids, as PyG's `scatter` writes it."""
    target, dim, ids, source, *more = call.args
    how = more[0] if more else call.kwargs.get("reduce", "sum")
    how = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}[how]
    is_plain = how == "sum" and call.kwargs.get("include_self", True)
    if ids._value.end != "v" or dim % source.dim() or "alpha" in call.kwargs:
        raise ValueError("it is not by destination")
    if not is_plain and call.kwargs.get("include_self", True):
        raise ValueError("it includes the target")
    if "scatter" in call.name and ids.shape != source.shape:
        raise ValueError("it leaves out a part")
    target, graph = real(target), call.graph
    if len(target) != graph.num_dst_nodes() or not source.is_floating_point():
        raise ValueError("the target does not have a row for each destination")
    found = job_of(source._value, how).take(may_change=False)
    if is_plain:
        return target.add_(found) if call.name.endswith("_") else target + found
    reached = graph.in_degrees(device=found.device).view(-1, *[1] * (found.dim() - 1)) > 0
    found = torch.where(reached, found, target)
    return target.copy_(found) if call.name.endswith("_") else found


def batch_statistics(graph: Graph, value: Expr) -> tuple[Tensor, Tensor]:
    """The mean and the variance over all edges, from two visits to them."""
    count = graph.num_edges()
    if count == 1:
        raise ValueError("batch normalisation needs more than one edge in training")
    mean = update_all(graph, value, "sum").sum(0) / count
    return mean, update_all(graph, (value - shared(mean)).square(), "sum").sum(0) / count


def _batch_norm(call: Call) -> Value:
    (handle, running_mean, running_var), options = call.args, call.kwargs
    value, count = handle._value, call.graph.num_edges()
    if len(value.shape) != 1 or value.leaf_tensor() and not options["training"]:
        raise ValueError("it is not over one axis")
    expr, mean, variance = value.as_floats(), running_mean, running_var
    if options["training"]:
        if active.trace is None:
            raise ValueError("rows are quicker than three visits")
        mean, variance = batch_statistics(call.graph, lowering.plain(call.graph, expr))
        if running_mean is not None:
            with torch.no_grad():
                running_mean.data.lerp_(mean.to(running_mean), options["momentum"])
                unbiased = variance * (count / (count - 1))
                running_var.data.lerp_(unbiased.to(running_var), options["momentum"])
    scale = (variance + options["eps"]).rsqrt()
    if options["weight"] is not None:
        scale = scale * options["weight"]
    expr = (expr - shared(mean.to(value.dtype, copy=True))) * shared(scale.to(value.dtype))
    if options["bias"] is not None:
        expr = expr + shared(options["bias"].to(value.dtype))
    tracked = torch.is_grad_enabled() and any(t.requires_grad for t in lowering.tensors_of(expr))
    return Value(call.graph, expr, value.dtype, value.device, tracked).inherit([value])


CASTS = {*kinds.CASTS, "to", "type", "type_as", "clone", "contiguous", "detach"}
_SPECIAL: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(CASTS, cast),
    **{own: _filled for name in kinds.FILLED for own in (f"new_{name}", f"{name}_like")},
    **dict.fromkeys(("embedding", "index_select", "__getitem__"), _gathered),
    **{
        name + end: _scattered
        for name in ("scatter_add", "scatter_reduce", "index_add")
        for end in ("", "_")
    },
    "new_tensor": _new_tensor,
    "batch_norm": _batch_norm,
}


def _lazily(call: Call) -> Any:
    call.simplify()
    name, rows = call.name, call.graph.num_edges()
    if name in ("view", "expand"):
        call.relative_sizes(rows)
    if name in _SPECIAL:
        try:
            return _SPECIAL[name](call)
        except DECLINED:
            pass
    if name in functions.RULES:
        try:
            return call.by_rule(e, rows)
        except DECLINED:
            pass
    return call.hoisted()


def _as_views(found: Any, call: Call) -> None:
    """If their rows are needed, views take them from what they view, and so share its changes."""
    viewed = call.args[0]._value
    function, rest, kwargs = call.function, call.args[1:], call.kwargs
    for index, value in enumerate(found if isinstance(found, tuple) else [found]):
        if value.is_computed:
            value.end = viewed.end if math.prod(viewed.shape) == 1 else None
            continue

        def replay(rows: Tensor, index: int = index) -> Tensor:
            views = function(rows, *rest, **kwargs)
            return views[index] if isinstance(views, tuple) else views

        value.base, value.root = (viewed, replay), viewed.root or viewed


def _may_change_alone(handle: StandIn) -> bool:
    """Whether a change in place can be made to the expression, because no view would miss it."""
    value = handle._value
    root = value.root or value
    others = [own for own in root.handles if (h := own()) is not None and h is not handle]
    is_shared = root.is_stored or "_is_released" in vars(handle)
    return not (value.is_computed or others or is_shared)


def _in_place(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], own: Any) -> Any:
    handle = args[0]
    if not isinstance(handle, StandIn) or not _may_change_alone(handle):
        raise ValueError("it has rows, or shares them")
    pure = kinds.IN_PLACE.get(function, function)
    new = _lazily(Call(pure, args, {k: x for k, x in kwargs.items() if k != "inplace"}, own))
    if new is not handle:
        if (new.shape, new.dtype) != (handle._value.shape, handle.dtype):
            raise ValueError("the result does not fit")
        old, handle._value = handle._value, new
        new.handles = [own for own in (old.root or old).handles if own() is handle]
        if active.trace is None:
            handle_of(new)
    return handle


def _refuse_hidden_gradients(inputs: Any) -> None:
    for own in kinds.tensors_in([inputs]):
        if isinstance(own, StandIn) and own._value.is_inlined:
            raise RuntimeError(
                "this edge field was fused into the operations that read it, so it has no gradient "
                "of its own; call retain_grad() on it before it is used"
            )


def apply(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], own: Any) -> Any:
    trace = active.trace
    values = [handle._value.use() for handle in own]
    waiting = [value for value in values if not value.is_computed]
    home = trace.graph if trace is not None else waiting[0].graph if waiting else None
    if any(value.graph is not home for value in values):
        args, kwargs = kinds.mapped(
            (tuple(args), dict(kwargs)),
            lambda handle: handle if handle._value.graph is home else handle._value.rows(),
            StandIn,
        )
        if not (own := [handle for handle in own if handle._value.graph is home]):
            return function(*args, **kwargs)
    changes = kinds.changes_in_place(function, kwargs)
    if not torch.is_grad_enabled() and not torch._C._is_fwd_grad_enabled():
        # This is the forward of an `autograd.Function`, which has looked at the history already.
        if trace is not None and trace.tracks and any(value.tracked for value in values):
            raise Abort("an autograd.Function")
        if not torch.is_inference_mode_enabled():
            return function(*real(tuple(args)), **real(dict(kwargs)))
    try:
        with plainly():
            if changes and (function in kinds.IN_PLACE or "inplace" in kwargs):
                return _in_place(function, args, kwargs, own)
            call = Call(function, args, kwargs, own)
            if not call.name or (changes and call.name not in _SPECIAL):
                raise TypeError("no rule")
            found = _lazily(call)
            first = call.args[0]
            if isinstance(first, StandIn) and isinstance(found, Value | tuple):
                if call.name in kinds.VIEWS:
                    _as_views(found, call)
                elif call.name == "dropout" and getattr(found, "_expr", 0) is first._value._expr:
                    return first
            return kinds.mapped(found, handle_of, Value)
    except DECLINED:
        pass
    if function is torch.autograd.grad:
        _refuse_hidden_gradients(args[1])
    elif function in (torch.autograd.backward, Tensor.backward):
        _refuse_hidden_gradients(kwargs.get("inputs"))
    if trace is not None:
        if any(map(_is_worth_telling, own)):
            trace.entry._refuse(describe(function))
        if changes:
            trace.protect(real([args[:1], kwargs.get("out")]))
    return function(*real(tuple(args)), **real(dict(kwargs)))


def _is_worth_telling(handle: StandIn) -> bool:
    """Ids and constants are not the tensors that fusing is meant to spare."""
    value = handle._value
    if value.is_computed:
        return value.dtype.is_floating_point
    steps = lowering.steps_of(value.expr)
    is_ids = not value.dtype.is_floating_point and len(steps) == 1 and not shape_of(value.expr)
    return not is_ids and any(step._name in ("u", "v", "e", "lookup") for step in steps)


def describe(function: Function) -> str:
    name = functions.spelling(function).removesuffix(".__get__")
    branches = name.rpartition(".")[2] in ("__bool__", "item", "tolist", "__float__", "__int__")
    return f"{name}, which reads values" if branches else name
