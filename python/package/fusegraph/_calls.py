"""Turns the arguments of each operation in `ops` into the call that is run or explained."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from . import _native, _operators
from ._compiling import uses_operators
from ._convert import as_graph
from ._expr import Expr, e
from ._graph import EdgeType, Graph
from ._program import translate

Bound = tuple["_native._Call", list[Tensor]]
_REDUCERS = ("sum", "mean", "max", "min", "std")


def _on_each(task: str, graph: Graph, relations: list[int], *roots: Expr) -> Bound:
    if uses_operators():
        return _operators.write(task, graph, relations, roots)
    program, tensors, seeds = translate(task, roots)
    return (program, graph._structure, relations, seeds), tensors


def on_sole(task: str, graph: Graph | Any, *roots: Expr) -> Bound:
    own = as_graph(graph)
    return _on_each(task, own, [own._number(None)], *roots)


def attend(graph: Graph | Any, score: Expr, message: Expr) -> Bound:
    return on_sole("attend", graph, score, message)


def attend_each(
    graph: Graph | Any, score: Expr, message: Expr, etypes: Iterable[EdgeType] | None
) -> Bound:
    own = as_graph(graph)
    names = own.canonical_etypes if etypes is None else etypes
    return _on_each("attend", own, [own._number(name) for name in names], score, message)


def _unknown(reduce: object) -> ValueError:
    return ValueError(f"reduce must be 'sum', 'mean', 'max', 'min' or 'std', not {reduce!r}")


def update_all(graph: Graph | Any, message: Expr, reduce: str) -> Bound:
    if reduce not in _REDUCERS:
        raise _unknown(reduce)
    return on_sole(reduce, graph, message)


def update_many(graph: Graph | Any, messages: Iterable[tuple[Expr, str | None]]) -> Bound:
    roots, tasks = [], []
    for pair in messages:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"update_many takes (message, reduce) pairs, not {type(pair).__name__}")
        message, reduce = pair
        if reduce is not None and reduce not in _REDUCERS:
            raise _unknown(reduce)
        roots.append(message)
        tasks.append(reduce or "edges")
    if not roots:
        raise ValueError("update_many needs at least one message")
    return on_sole("many:" + ",".join(tasks), graph, *roots)


def apply_edges(graph: Graph | Any, value: Expr) -> Bound:
    return on_sole("edges", graph, value)


def edge_softmax(graph: Graph | Any, logits: Tensor | Expr, norm_by: str) -> Bound:
    if norm_by not in ("dst", "src"):
        raise ValueError(f"norm_by must be 'dst' or 'src', not {norm_by!r}")
    return on_sole(norm_by, graph, logits if isinstance(logits, Expr) else e(logits))
