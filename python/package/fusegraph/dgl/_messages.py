"""Message functions, built-in or the user's, as values of a relation's edges."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._expr import Expr
from .._graph import Graph
from .._trace.standin import Trace, real, trace, value_of
from .._trace.values import Value
from ._errors import EID, DGLError
from ._frame import Frame
from ._replay import Replay
from ._report import entry_of
from ._topology import Topology
from .function import MessageFunction, ReduceFunction
from .udf import EdgeBatch, OnDemand


class Relation:
    """One relation of a graph, with the frames that its functions read."""

    __slots__ = ("frames", "graph", "name", "number", "owner", "topology")

    def __init__(
        self, owner: Any, topology: Topology, number: int, frames: Sequence[Frame]
    ) -> None:
        self.owner = owner
        self.topology, self.number, self.frames = topology, number, dict(zip("uev", frames))
        self.graph, self.name = topology.relation(number), topology.schema.canonical[number]

    def fields(self) -> Hashable:
        return self.topology.device, *[tuple(frame.columns) for frame in self.frames.values()]

    def read(self, side: str, name: Any) -> Value:
        return operand(self.graph, side, self.frames[side].column(name))


def checked(result: Any, count: int, function: Any, items: str) -> Mapping[Any, Tensor]:
    """What a user's function has returned."""
    if not isinstance(result, Mapping):
        kind = type(result).__name__
        raise DGLError(f"{entry_of(function).name} must return a dictionary, not {kind}.")
    for name, rows in result.items():
        if not isinstance(rows, Tensor) or rows.shape[:1] != (count,):
            form = f"shape {list(rows.shape)}" if isinstance(rows, Tensor) else type(rows).__name__
            raise DGLError(
                f'Expect "{name}" of {entry_of(function).name} to be a tensor with a row for each '
                f"of {count} {items}, but got {form}."
            )
    return result


def operand(graph: Graph, side: str, rows: Any) -> Value:
    return value_of(graph, rows) if side == "e" else Value.leaf(graph, side, real(rows))


def combined(operation: str, values: Sequence[Value]) -> Value:
    """A built-in message, with DGL's shapes and checks."""
    if operation == "copy":
        return values[0]
    left, right = values
    dtype = left.dtype
    if right.dtype is not dtype and torch._C._is_any_autocast_enabled():
        dtype = torch.promote_types(dtype, right.dtype)
    elif right.dtype is not dtype:
        raise DGLError(f"The operands' data types {dtype} and {right.dtype} do not match.")
    if not dtype.is_floating_point:
        raise DGLError(f"Built-in functions compute with floating-point data, not with {dtype}.")
    if left.device != right.device:
        raise DGLError(f"One operand is on {left.device} and the other on {right.device}.")
    is_dot = operation == "dot" and bool(left.shape or right.shape)
    fits = all(a == b or 1 in (a, b) for a, b in zip(left.shape[::-1], right.shape[::-1]))
    if not fits or (is_dot and (left.shape or (1,))[-1] != (right.shape or (1,))[-1]):
        raise DGLError(
            f"Feature shapes {list(left.shape)} and {list(right.shape)} are not valid for "
            f"{operation}."
        )
    name = "mul" if operation == "dot" and not is_dot else operation
    expr = Expr(name, (left.as_floats(dtype), right.as_floats(dtype)))
    tracked = (left.tracked or right.tracked) and torch.is_grad_enabled()
    return Value(left.graph, expr, dtype, left.device, tracked).inherit(values)


def _described(replay: Replay, value: Value) -> Any:
    """The number of a value that was only passed on, or how to make it."""
    for index, own in enumerate(replay.values):
        if own is value:
            return index
    if value.base is not None:
        raise LookupError("a view shares the changes of what it views")
    return replay.recipe(value.form()), value.dtype, value.device, value.tracked


def _again(replay: Replay, graph: Graph, described: Any) -> Value:
    if isinstance(described, int):
        return replay.values[described]
    form = described[0].build(replay.tensors)
    if form.expr._name == "e":
        return Value.leaf(graph, "e", form.tensors[0])
    value = Value(graph, form.expr, *described[1:]).inherit(replay.values)
    value._form = form
    return value


def _traced(relation: Relation, function: Any, ids: Tensor | None) -> dict[Any, Value]:
    graph, topology, frames = relation.graph, relation.topology, relation.frames
    entry = entry_of(function)

    replay = Replay(function, relation.fields(), relation.read)
    if topology.sizes[relation.number] and (known := replay.known()) is not None:
        entry.calls += 1
        return {name: _again(replay, graph, own) for name, own in known.items()}

    def call(own: Trace) -> dict[Any, Value]:
        def edges() -> tuple[Tensor, ...]:
            src, dst = (
                end.to(topology.idtype, copy=True) for end in topology.ends(relation.number)
            )
            eid = topology.arange(own.edges) if ids is None else ids
            return own.ends("u", src), own.ends("v", dst), eid

        def fields(side: str) -> OnDemand:
            return OnDemand(frames[side].columns, lambda k: own.read(side, frames[side].column(k)))

        given = {side: fields(side) for side in "uev"}
        batch = EdgeBatch(relation.owner, relation.name, own.edges, edges, *given.values())
        result = checked(
            (function if own.is_real else replay.call)(batch), own.edges, function, "edges"
        )
        values = {name: value_of(graph, rows) for name, rows in result.items()}
        # As in DGL, what a function does to `edges.data` it does to the graph.
        for name in dict.fromkeys(given["e"].changed):
            if name in given["e"]:
                kept = checked({name: given["e"][name]}, own.edges, function, "edges")
                frames["e"][name] = value_of(graph, kept[name])
            else:
                frames["e"].columns.pop(name, None)
        if not own.is_real:
            replay.keep(given, lambda: {k: _described(replay, x) for k, x in values.items()})
        return values

    return trace(entry, graph, call)


def messages(relation: Relation, function: Any, names_ids: bool = True) -> dict[Any, Value]:
    """As in DGL, a function takes the field `EID` for its edges' ids, if `names_ids`."""
    if isinstance(function, MessageFunction):
        values = list(map(relation.read, function.sides, function.fields))
        return {function.out_field: combined(function.operation, values)}
    if not callable(function):
        kind = "a reducer" if isinstance(function, ReduceFunction) else type(function).__name__
        raise DGLError(f"Expect a message function, but got {kind}.")
    edges = relation.frames["e"]
    return _traced(relation, function, edges.tensor(EID) if names_ids and EID in edges else None)
