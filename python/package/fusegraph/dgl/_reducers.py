"""Reduce and apply functions, built-in or the user's.

A user's reducer is traced once for all nodes. If that fails, it runs as in DGL: on real mailboxes,
once for each degree.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._graph import Graph
from .._trace import lowering
from .._trace.effects import side_effect
from .._trace.forms import form_of
from .._trace.mailbox import Box, Nodes, Reducer
from .._trace.standin import Abort, job_of, real
from .._trace.values import Value
from ._errors import NID, DGLError, translated
from ._frame import Frame
from ._messages import Relation, checked
from ._replay import Replay
from ._report import FunctionEntry, entry_of
from .function import ReduceFunction
from .udf import NodeBatch, OnDemand

Columns = dict[Any, Tensor]


class Pending(NamedTuple):
    """Results that wait, so that several relations can share a call of the engine.

    Each of `takers` is told whether its caller may change the tensor in place.
    """

    jobs: Sequence[lowering.Job]
    takers: Mapping[Any, Callable[[bool], Tensor]]

    @staticmethod
    def done(columns: Columns) -> "Pending":
        return Pending((), {name: lambda _, own=rows: own for name, rows in columns.items()})  # type: ignore[misc]

    def take(self, may_change: bool = True) -> Columns:
        with translated:
            return {name: taker(may_change) for name, taker in self.takers.items()}


def reduction(value: Value, how: str) -> lowering.Job:
    if not value.dtype.is_floating_point:
        raise DGLError(f"Built-in reducers compute with floating-point data, not {value.dtype}.")
    return job_of(value, how)


def _node_ids(relation: Relation) -> Tensor:
    frame = relation.frames["v"]
    return frame.tensor(NID) if NID in frame else relation.topology.arange(frame.num_rows)


def _described(replay: Replay, results: Mapping[Any, Nodes]) -> Any:
    """How to make the results again, if each is a reduction that has yet to run."""
    found = {}
    for name, nodes in results.items():
        if (job := nodes.job) is None or job.result is not None:
            raise LookupError("it has computed on the nodes")
        job.form = form_of(job.root)
        found[name] = replay.recipe(job.form), job.how, nodes.shape
    return found


def _again(replay: Replay, graph: Graph, described: Mapping[Any, Any]) -> Pending:
    jobs = []
    for recipe, how, shape in described.values():
        form = recipe.build(replay.tensors)
        jobs.append(lowering.Job(graph, form.expr, how, form))
        jobs[-1].shape = shape
    for value in replay.values:
        value.spend()
    return Pending(jobs, {name: partial(_taken, jobs, job) for name, job in zip(described, jobs)})


def _taken(jobs: Sequence[lowering.Job], job: Any, may_change: bool) -> Tensor:
    if job.result is None:
        lowering.run(jobs)
    return lowering.with_rows_of(job.take(may_change), job.shape)


def _traced(relation: Relation, replay: Replay, mail: Mapping[Any, Value]) -> Pending:
    reducer, frame = Reducer(relation.graph, relation.topology.device), relation.frames["v"]
    batch = NodeBatch(
        relation.name[2],
        lambda: reducer.count,
        lambda: reducer.field(_node_ids(relation)),
        OnDemand(frame.columns, lambda name: reducer.field(frame.tensor(name))),
        OnDemand(mail, lambda name: reducer.mailbox(mail[name])),
    )
    results = {}
    for name, rows in replay.call(batch).items():
        value = rows._value if isinstance(rows, Box) else real(rows)
        if isinstance(value, Value):
            raise Abort("a result with an axis for the neighbours")
        if not isinstance(value, Nodes):
            checked({name: value}, reducer.count, replay.function, "nodes")
            value = Nodes(reducer, value.shape[1:], value, compact=value)
        results[name] = value
    replay.keep({"v": batch.data, "m": batch.mailbox}, lambda: _described(replay, results))
    return Pending(reducer.jobs, {name: own.with_zeros for name, own in results.items()})


def _by_degree(relation: Relation, function: Any, mail: Mapping[Any, Value]) -> Columns:
    topology, frame = relation.topology, relation.frames["v"]
    starts, ids = topology.adjacency(relation.number, 1)[0], _node_ids(relation)
    degrees, nodes = (starts[1:] - starts[:-1]).sort(stable=True)
    distinct, counts = (own.tolist() for own in degrees.unique_consecutive(return_counts=True))
    buckets = [(degree, own) for degree, own in zip(distinct, nodes.split(counts)) if degree]
    # One gather for all degrees, so that backward makes one gradient of each field's full size.
    reached = torch.cat([own for _, own in buckets])
    edges = topology.incident(relation.number, 1, reached)[0]
    sizes, lengths = [len(own) for _, own in buckets], [d * len(own) for d, own in buckets]
    data: Any = OnDemand(frame.columns, lambda k: frame.tensor(k)[reached].split(sizes))  # type: ignore[arg-type, return-value]
    sent: Any = OnDemand(mail, lambda k: mail[k].rows().index_select(0, edges).split(lengths))  # type: ignore[arg-type, return-value]

    def call(index: int, degree: int, own: Tensor) -> Mapping[Any, Tensor]:
        # The copies may be changed in place, which the parts of a split may not.
        batch = NodeBatch(
            relation.name[2],
            own.__len__,
            lambda: ids[own],
            OnDemand(data, lambda k: data[k][index].clone()),
            OnDemand(sent, lambda k: sent[k][index].unflatten(0, (len(own), degree)).clone()),
        )
        return checked(function(batch), len(own), function, "nodes")

    results = [call(index, *bucket) for index, bucket in enumerate(buckets)]
    found = Frame(frame.num_rows)
    found.initializers = frame.initializers
    found.update_rows(reached, {k: torch.cat([own[k] for own in results]) for k in results[0]})
    return found.tensors()


def _without_edges(relation: Relation, function: Any, mail: Mapping[Any, Value]) -> Columns:
    """Initial rows, in the shapes that the function gives for no nodes. DGL would not call it, so
    one that has side effects or fails on an empty mailbox gives no field."""
    frame = relation.frames["v"]
    if side_effect(function):
        return {}
    batch = NodeBatch(
        relation.name[2],
        lambda: 0,
        lambda: relation.topology.arange(0),
        OnDemand(frame.columns, lambda name: frame.tensor(name)[:0]),
        OnDemand(mail, lambda name: mail[name].rows().unsqueeze(1)),
    )
    try:
        result = function(batch)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return {}
    result = checked(result, 0, function, "nodes")
    return {name: frame.blank(name, rows, 0, frame.num_rows) for name, rows in result.items()}


def _obstacle(relation: Relation, function: Any) -> str | None:
    if effect := side_effect(function):
        return f"a side effect, {effect}"
    frame = relation.frames["v"]
    if frame.has_initializers() and relation.graph._has_unreached():
        return "the graph's own initializer for nodes without in-edges"
    return None


def reduced(
    relation: Relation, function: Any, mail: Mapping[Any, Value], is_whole: bool = True
) -> Pending:
    """Unless the relation `is_whole`, a user's reducer gives nothing where there are no edges."""
    if isinstance(function, ReduceFunction):
        if function.msg_field not in mail:
            raise DGLError(
                f'The reducer reads "{function.msg_field}", but the messages are {list(mail)}.'
            )
        job = reduction(mail[function.msg_field], function.name)
        return Pending([job], {function.out_field: job.take})
    if not callable(function):
        raise DGLError(f"Expect a reduce function, but got {type(function).__name__}.")
    if not relation.topology.sizes[relation.number]:
        return Pending.done(_without_edges(relation, function, mail) if is_whole else {})

    def read(side: str, name: Any) -> Value:
        return mail[name] if side == "m" else relation.read(side, name)

    entry, frame = entry_of(function), relation.frames["v"]
    entry.calls += 1
    replay = Replay(function, (relation.topology.device, tuple(mail), tuple(frame.columns)), read)
    if frame.initializers is None and (known := replay.known()) is not None:
        return _again(replay, relation.graph, known)
    reason, is_certain = _obstacle(relation, function), True
    if reason is None:
        try:
            return _traced(relation, replay, mail)
        except Abort as abort:
            reason = str(abort)
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:  # noqa: BLE001
            # Either the function is wrong, and fails again below, or it needs real sizes.
            reason, is_certain = f"{type(error).__name__} on a traced mailbox: {error}", False
    if is_certain and FunctionEntry.is_strict:
        entry._refuse(reason)
    columns = _by_degree(relation, function, mail)
    entry._refuse(reason)
    return Pending.done(columns)


def applied(function: Any, ntype: str, frame: Frame, ids: Callable[[], Tensor]) -> Columns:
    """A function of nodes, which has no edges to fuse."""
    if not callable(function):
        raise DGLError(f"Expect a function of nodes, but got {type(function).__name__}.")
    entry_of(function).calls += 1
    result = function(NodeBatch(ntype, lambda: frame.num_rows, ids, frame))
    return real(dict(checked(result, frame.num_rows, function, "nodes")))


def finished(relation: Relation, function: Any, columns: Columns) -> Columns:
    """What the apply function makes of a reducer's results, which are then not kept."""
    frame = relation.frames["v"].clone()
    frame.columns.update(columns)
    return applied(function, relation.name[2], frame, lambda: _node_ids(relation))


def across(how: Any, parts: Sequence[Tensor], reached: Sequence[Tensor] | None = None) -> Tensor:
    """Combines the relations' results. An extremum skips a relation where it has not `reached`."""
    if callable(how):
        return how(list(parts))
    if how == "stack":
        return torch.stack(list(parts), 1)
    if how in ("sum", "mean"):
        total = parts[0] + parts[1]
        for part in parts[2:]:
            total = total.add_(part) if part.dtype is total.dtype else total + part
        return total if how == "sum" else total / len(parts)
    stacked = torch.stack(list(parts))
    if reached is None:
        return getattr(stacked, how)(0).values
    heard = torch.stack(list(reached)).view(*stacked.shape[:2], *[1] * (stacked.dim() - 2))
    stacked = stacked.masked_fill(~heard, -torch.inf if how == "max" else torch.inf)
    return getattr(stacked, how)(0).values.masked_fill(~heard.any(0), 0)
