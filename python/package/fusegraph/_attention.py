"""The attention of the built-in layers. Each has one program for its settings, made once."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from torch import Tensor

from . import _autograd, _native, _operators
from ._compiling import uses_operators
from ._expr import Expr, draw_seed, e, shared, u, v
from ._graph import Graph
from ._program import template
from .ops import apply_edges, edge_softmax, update_all

Score = Callable[..., Expr]
"""From a layer's setting, its keys and queries, and its parameters."""
Heads = tuple[int, int]


def gat(slope: float, keys: Tensor, queries: Tensor, left: Tensor, right: Tensor) -> Expr:
    if uses_operators():
        # The compiler reads the rows once for both sums, and once for all of their gradients.
        sums = [(rows * own).sum(-1, True) for rows, own in ((keys, left), (queries, right))]
        return (u(sums[0]) + v(sums[1])).leaky_relu(slope)
    return (u(keys).dot(shared(left)) + v(queries).dot(shared(right))).leaky_relu(slope)


def gatv2(slope: float, keys: Tensor, queries: Tensor, vector: Tensor) -> Expr:
    return (u(keys) + v(queries)).leaky_relu(slope).dot(shared(vector))


def scaled_dot(scale: float, keys: Tensor, queries: Tensor) -> Expr:
    return u(keys).dot(v(queries)) * scale


def biaffine(_: float, keys: Tensor, queries: Tensor, weight: Tensor) -> Expr:
    return Expr("biaffine", (), (keys, queries, weight))


@lru_cache(maxsize=256)
def _program(
    score: Score,
    setting: float,
    heads: Heads | None,
    ends: int,
    parameters: int,
    weighted: bool,
    dropout: float,
) -> _native.Program:
    """It takes the keys, the queries if there are two `ends`, the parameters and edge weights."""
    scored = ends + parameters

    def write(*tensors: Any) -> tuple[Expr, Expr]:
        message = u(tensors[0]) * e(tensors[-1]) if weighted else u(tensors[0])
        if dropout:
            # Each call brings its own seed.
            message = Expr("dropout", (message,), setting=(dropout, 0))
        return score(setting, tensors[0], tensors[ends - 1], *tensors[ends:scored]), message

    views = [(i, 1 if i < ends else 3, heads) for i in range(scored)] if heads else []
    return template("attend", write, scored + weighted, views)


def _by_head(
    heads: Heads | None, keys: Tensor, queries: Tensor, parameters: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
    if not heads:
        return keys, queries, parameters
    split = keys.unflatten(-1, heads)
    queries = split if keys is queries else queries.unflatten(-1, heads)
    return split, queries, [vector.squeeze(0) for vector in parameters]


def aggregate(
    graph: Graph,
    relations: Sequence[int],
    score: Score,
    setting: float,
    heads: Heads | None,
    keys: Tensor,
    queries: Tensor,
    parameters: Sequence[Tensor] = (),
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
) -> Sequence[Tensor]:
    """The keys summed under the softmax of their scores, on each relation.

    With `heads`, keys and queries are `[nodes, heads * width]`, and parameters `[1, heads, width]`.
    The engine reshapes them, so that PyTorch records a single operation.
    """
    if uses_operators():
        keys, queries, parameters = _by_head(heads, keys, queries, parameters)
        message = u(keys) if edge_weight is None else u(keys) * e(edge_weight)
        roots = (score(setting, keys, queries, *parameters), message.dropout(dropout))
        return _autograd.run(*_operators.write("attend", graph, relations, roots))
    tensors = [keys, *parameters] if keys is queries else [keys, queries, *parameters]
    count, weighted = len(parameters), edge_weight is not None
    program = _program(score, setting, heads, len(tensors) - count, count, weighted, dropout)
    if edge_weight is not None:
        tensors += e(edge_weight)._tensors
    seeds = [draw_seed()] if dropout else []
    return _autograd.run((program, graph._structure, relations, seeds), tensors)


def attention(
    graph: Graph,
    get_attention: bool,
    score: Score,
    setting: float,
    heads: Heads | None,
    keys: Tensor,
    queries: Tensor,
    parameters: Sequence[Tensor] = (),
    dropout: float = 0.0,
    edge_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`aggregate` on the one relation, and on request the weights, after dropout and edge weights
    as in DGL."""
    if not get_attention:
        rest = (keys, queries, parameters, dropout, edge_weight)
        return aggregate(graph, [graph._number(None)], score, setting, heads, *rest)[0], None
    keys, queries, parameters = _by_head(heads, keys, queries, parameters)
    term = e(edge_softmax(graph, score(setting, keys, queries, *parameters)))
    if edge_weight is not None:
        term = term * e(edge_weight)
    weights = apply_edges(graph, term.dropout(dropout))
    return update_all(graph, u(keys) * e(weights), "sum"), weights
