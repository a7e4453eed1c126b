"""Differentiable message passing: expressions, and the builtins of `dgl.ops`.

Each operation takes a `Graph` or a `DGLGraph` with one relation, such as `graph[etype]`. A node
without in-edges gets zeros.
"""

# `import x as x` tells type checkers that a name is exported.
# ruff: noqa: PLC0414

import inspect
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, Literal, ParamSpec, Protocol

import torch
from torch import Tensor

from . import _autograd, _calls, _native, _torch_functions
from ._compiling import is_compiling, uses_operators
from ._convert import GraphLike, as_graph
from ._expr import Expr as Expr
from ._expr import concat as concat
from ._expr import e as e
from ._expr import lookup as lookup
from ._expr import shared as shared
from ._expr import u as u
from ._expr import v as v
from ._expr import where as where
from ._graph import EdgeType, Graph
from ._native import Plan as Plan
from ._program import template

_Arguments = ParamSpec("_Arguments")
_Reduce = Literal["sum", "mean", "max", "min", "std"]

_torch_functions.install()


def attend(graph: GraphLike, score: Expr, message: Expr) -> Tensor:
    """The sum of the messages into each destination, weighted by the softmax of their scores.

    Scores broadcast against messages, so `[heads, 1]` weighs `[heads, width]`. No tensor with a
    row of that width for each edge is made, forward or backward.
    """
    return _autograd.run(*_calls.attend(graph, score, message))[0]


def attend_each(
    graph: GraphLike, score: Expr, message: Expr, etypes: Iterable[EdgeType] | None = None
) -> tuple[Tensor, ...]:
    """`attend` on each of `etypes`, or on every relation in the order of `graph.etypes`.

    Each has its own softmax. They share the node-level work, and in dense blocks the scores too.
    """
    call, tensors = _calls.attend_each(graph, score, message, etypes)
    return tuple(_autograd.run(call, tensors)) if call[2] else ()


def update_all(graph: GraphLike, message: Expr, reduce: _Reduce) -> Tensor:
    """Combines the messages into each destination. `"std"` divides by their number."""
    return _autograd.run(*_calls.update_all(graph, message, reduce))[0]


def update_many(graph: GraphLike, messages: Iterable[tuple[Expr, _Reduce | None]]) -> list[Tensor]:
    """A result for each `(message, reduce)`, from one visit to the edges.

    A reducer gives what `update_all` would, and `None` what `apply_edges` would. An expression
    that several messages use is computed once.
    """
    return list(_autograd.run(*_calls.update_many(graph, messages)))


def apply_edges(graph: GraphLike, value: Expr) -> Tensor:
    """The value of each edge, in edge order."""
    return _autograd.run(*_calls.apply_edges(graph, value))[0]


def edge_softmax(
    graph: GraphLike, logits: Tensor | Expr, *, norm_by: Literal["dst", "src"] = "dst"
) -> Tensor:
    """The softmax over the edges that share their end `norm_by`, for each element apart."""
    return _autograd.run(*_calls.edge_softmax(graph, logits, norm_by))[0]


_CALLS: dict[Callable[..., object], Callable[..., _calls.Bound]] = {
    attend: _calls.attend,
    attend_each: _calls.attend_each,
    update_all: _calls.update_all,
    update_many: _calls.update_many,
    apply_edges: _calls.apply_edges,
    edge_softmax: _calls.edge_softmax,
}


def explain(
    operation: Callable[_Arguments, object], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Plan:
    """How `operation(*args, **kwargs)` would run, without running it.

    `operation` is `attend`, `attend_each`, `update_all`, `update_many`, `apply_edges` or
    `edge_softmax`, as in `print(explain(update_all, graph, u(x), "max"))`. The plan has backward's
    passes if a tensor requires a gradient and gradients are enabled.
    """
    if is_compiling():
        return torch._disable_dynamo(explain)(operation, *args, **kwargs)
    if not any(operation is known for known in _CALLS):
        names = ", ".join(known.__name__ for known in _CALLS)
        given = getattr(operation, "__name__", f"a {type(operation).__name__}")
        raise TypeError(f"explain takes one of the functions {names} first, not {given}")
    arguments = inspect.signature(operation).bind(*args, **kwargs)
    arguments.apply_defaults()
    return _autograd.explain(*_CALLS[operation](**arguments.arguments))


class _Unary(Protocol):
    def __call__(self, g: GraphLike, x: Tensor) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, g: GraphLike, x: Tensor, y: Tensor) -> Tensor: ...


def _describe(function: Any, name: str, task: str, value: str) -> None:
    function.__name__ = function.__qualname__ = name
    result = "for each edge" if task == "edges" else f"reduced by {task} at each destination"
    function.__doc__ = f"`{value}`, {result}."


def _builtin(sides: str, operation: str, *tensors: Tensor) -> list[Expr]:
    ends = [Expr(side, (), (own,)) for side, own in zip(sides, (tensors[0], tensors[-1]))]
    return ends if operation == "copy" else [Expr(operation, ends)]


@cache
def _builtin_program(task: str, sides: str, operation: str, count: int) -> _native.Program:
    return template(task, partial(_builtin, sides, operation), count)


def _copy_exactly(graph: Graph, side: str, x: Tensor) -> Tensor:
    """The engine computes only with floats, but ids and labels can be copied too."""
    rows = {"u": graph.num_src_nodes(), "v": graph.num_dst_nodes(), "e": graph.num_edges()}[side]
    if x.shape[:1] != (rows,):
        raise ValueError(f"{side} of shape {list(x.shape)} needs {rows} rows")
    return x.clone() if side == "e" else x[graph.edges(device=x.device)[side == "v"]]


def _run_builtin(
    task: str, graph: GraphLike, sides: str, operation: str, x: Tensor, y: Tensor
) -> Tensor:
    own, tensors = as_graph(graph), [x] if x is y else [x, y]
    for side, tensor in zip(sides, tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{side} takes a torch.Tensor, not {type(tensor).__name__}")
    if operation == "copy" and task == "edges" and not x.is_floating_point():
        return _copy_exactly(own, sides, x)
    if uses_operators():
        return _autograd.run(*_calls.on_sole(task, own, *_builtin(sides, operation, *tensors)))[0]
    program = _builtin_program(task, sides, operation, len(tensors))
    return _autograd.run((program, own._structure, [own._number(None)], []), tensors)[0]


def _unary(name: str) -> _Unary:
    _, side, task, *_ = [*name.split("_"), "edges"]

    def builtin(g: GraphLike, x: Tensor) -> Tensor:
        return _run_builtin(task, g, side, "copy", x, x)

    _describe(builtin, name, task, f"{side}(x)")
    return builtin


def _binary(name: str) -> _Binary:
    left, operation, right, task, *_ = [*name.split("_"), "edges"]

    def builtin(g: GraphLike, x: Tensor, y: Tensor) -> Tensor:
        return _run_builtin(task, g, left + right, operation, x, y)

    _describe(builtin, name, task, f"{operation}({left}(x), {right}(y))")
    return builtin


copy_u = _unary("copy_u")
copy_v = _unary("copy_v")
copy_e = _unary("copy_e")
u_add_v = _binary("u_add_v")
u_sub_v = _binary("u_sub_v")
u_mul_v = _binary("u_mul_v")
u_div_v = _binary("u_div_v")
u_dot_v = _binary("u_dot_v")
u_add_e = _binary("u_add_e")
u_sub_e = _binary("u_sub_e")
u_mul_e = _binary("u_mul_e")
u_div_e = _binary("u_div_e")
u_dot_e = _binary("u_dot_e")
v_add_u = _binary("v_add_u")
v_sub_u = _binary("v_sub_u")
v_mul_u = _binary("v_mul_u")
v_div_u = _binary("v_div_u")
v_dot_u = _binary("v_dot_u")
v_add_e = _binary("v_add_e")
v_sub_e = _binary("v_sub_e")
v_mul_e = _binary("v_mul_e")
v_div_e = _binary("v_div_e")
v_dot_e = _binary("v_dot_e")
e_add_u = _binary("e_add_u")
e_sub_u = _binary("e_sub_u")
e_mul_u = _binary("e_mul_u")
e_div_u = _binary("e_div_u")
e_dot_u = _binary("e_dot_u")
e_add_v = _binary("e_add_v")
e_sub_v = _binary("e_sub_v")
e_mul_v = _binary("e_mul_v")
e_div_v = _binary("e_div_v")
e_dot_v = _binary("e_dot_v")

copy_u_sum = _unary("copy_u_sum")
copy_u_mean = _unary("copy_u_mean")
copy_u_max = _unary("copy_u_max")
copy_u_min = _unary("copy_u_min")
copy_e_sum = _unary("copy_e_sum")
copy_e_mean = _unary("copy_e_mean")
copy_e_max = _unary("copy_e_max")
copy_e_min = _unary("copy_e_min")
u_add_e_sum = _binary("u_add_e_sum")
u_add_e_mean = _binary("u_add_e_mean")
u_add_e_max = _binary("u_add_e_max")
u_add_e_min = _binary("u_add_e_min")
u_sub_e_sum = _binary("u_sub_e_sum")
u_sub_e_mean = _binary("u_sub_e_mean")
u_sub_e_max = _binary("u_sub_e_max")
u_sub_e_min = _binary("u_sub_e_min")
u_mul_e_sum = _binary("u_mul_e_sum")
u_mul_e_mean = _binary("u_mul_e_mean")
u_mul_e_max = _binary("u_mul_e_max")
u_mul_e_min = _binary("u_mul_e_min")
u_div_e_sum = _binary("u_div_e_sum")
u_div_e_mean = _binary("u_div_e_mean")
u_div_e_max = _binary("u_div_e_max")
u_div_e_min = _binary("u_div_e_min")
