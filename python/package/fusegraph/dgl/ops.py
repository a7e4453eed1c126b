"""`dgl.ops`: the built-in functions on tensors. A result for each edge stays an expression."""

# ruff: noqa: PLE0604

from collections.abc import Callable, Mapping
from itertools import permutations
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._graph import Graph, grouping
from .._trace.standin import StandIn, handle_of, real, softmax_of, value_of
from .._trace.values import Value
from ._eager import eager_functions
from ._errors import ALL, DGLError, is_all, translated
from ._graph import DGLGraph
from ._messages import combined, operand
from ._readout import pooled
from ._reducers import reduction
from .function import OPERATIONS


def _message(g: DGLGraph, op: str, sides: str, operands: Any, etype: Any = None) -> Value:
    if op in ("copy_lhs", "copy_rhs"):
        op, sides, operands = "copy", sides[op == "copy_rhs"], [operands[op == "copy_rhs"]]
    elif op not in (*OPERATIONS, "copy"):
        raise DGLError(f"Expect op to be copy_lhs, copy_rhs or one of {OPERATIONS}, not {op!r}.")
    relation = g._relation(g.get_etype_id(etype))
    for side, rows in zip(sides, operands):
        if not isinstance(rows, Tensor) or rows.shape[:1] != (relation.frames[side].num_rows,):
            form = list(rows.shape) if isinstance(rows, Tensor) else type(rows).__name__
            count = relation.frames[side].num_rows
            raise DGLError(f'Expect a tensor of {count} rows for "{side}", but got {form}.')
    return combined(op, [operand(relation.graph, *own) for own in zip(sides, operands)])


def gsddmm(
    g: DGLGraph, op: str, lhs_data: Any, rhs_data: Any, lhs_target: str = "u", rhs_target: str = "v"
) -> Tensor:
    """`op` for each edge, of two tensors by source `"u"`, destination `"v"` or edge `"e"`."""
    return handle_of(_message(g, op, lhs_target + rhs_target, (lhs_data, rhs_data)))


def gspmm(g: DGLGraph, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any) -> Tensor:
    """`op` of each edge's source and the edge, reduced at its destination."""
    if reduce_op not in ("sum", "mean", "max", "min"):
        raise DGLError(f"Expect reduce_op to be sum, mean, max or min, not {reduce_op!r}.")
    job = reduction(_message(g, op, "ue", (lhs_data, rhs_data)), reduce_op)
    with translated:
        return job.take()


def _softmax(graph: Graph, logits: Tensor, norm_by: Any) -> Tensor:
    if not isinstance(logits, Tensor) or logits.shape[:1] != (graph.num_edges(),):
        form = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise DGLError(f"Expect logits for each of {graph.num_edges()} edges, but got {form}.")
    if isinstance(logits, StandIn) and logits.is_floating_point():
        if not (value := value_of(graph, logits)).is_computed:
            return handle_of(softmax_of(value, norm_by))
    with translated:
        return ops.edge_softmax(graph, real(logits), norm_by=norm_by)


def _softmax_across(g: DGLGraph, logits: Mapping[Any, Tensor], norm_by: str) -> dict[Any, Tensor]:
    """Each node's weights add up to one over all of its relations."""
    topology, end = g._topology, int(norm_by == "dst")
    given = dict(sorted((g.get_etype_id(etype), real(own)) for etype, own in logits.items()))
    found: dict[int, Tensor] = {}
    for kind, count in enumerate(topology.counts):
        if numbers := [r for r in given if topology.schema.kinds[r][end] == kind]:
            nodes = grouping(torch.cat([topology.ends(r)[end] for r in numbers]), count)
            weights = _softmax(nodes, torch.cat([given[r] for r in numbers]), "dst")
            found.update(zip(numbers, weights.split([topology.sizes[r] for r in numbers])))
    return {g.canonical_etypes[number]: found[number] for number in given}


def edge_softmax(graph: DGLGraph, logits: Any, eids: Any = ALL, norm_by: str = "dst") -> Any:
    """The softmax over the edges that share an end. Of an expression, it is an expression."""
    if norm_by not in ("dst", "src"):
        raise DGLError(f'Expect norm_by to be "dst" or "src", but got {norm_by!r}.')
    if isinstance(logits, Mapping):
        return _softmax_across(graph, logits, norm_by)
    number = graph.get_etype_id(None)
    if is_all(eids):
        return _softmax(graph._topology.relation(number), logits, norm_by)
    return _softmax(graph._part(number, graph._ids(True, 0, eids, "eids")).graph, logits, norm_by)


def _segments(seglen: Tensor, value: Tensor) -> Graph:
    if int(seglen.sum()) != len(value):
        raise DGLError(f"Segments of {int(seglen.sum())} rows in all do not fit {len(value)}.")
    return grouping(torch.repeat_interleave(seglen), len(seglen))


def segment_reduce(seglen: Tensor, value: Tensor, reducer: str = "sum") -> Tensor:
    """A row for each run of `seglen` rows."""
    return pooled(_segments(seglen, value), value, reducer)


def segment_softmax(seglen: Tensor, value: Tensor) -> Tensor:
    """The softmax within each run of `seglen` rows."""
    return _softmax(_segments(seglen, value), real(value), "dst").clone()


def segment_mm(a: Tensor, b: Tensor, seglen_a: Tensor) -> Tensor:
    """Run `i` of the rows of `a`, times `b[i]`."""
    return torch.cat([rows @ own for rows, own in zip(real(a).split(seglen_a.tolist()), b)])


def gather_mm(a: Tensor, b: Tensor, *, idx_b: Tensor) -> Tensor:
    """Row `i` of `a`, times `b[idx_b[i]]`."""
    a, idx_b = real(a), real(idx_b)
    order = idx_b.argsort(stable=True)
    return segment_mm(a[order], b, idx_b.bincount(minlength=len(b)))[order.argsort()]


def _define(name: str, op: str, sides: str, how: str | None) -> str:
    def builtin(g: DGLGraph, x: Tensor, y: Tensor | None = None) -> Tensor:
        if how is None:
            return handle_of(_message(g, op, sides, (x, y)[: len(sides)]))
        return gspmm(g, op, how, x, x if y is None else y)

    builtin.__name__ = builtin.__qualname__ = name
    globals()[name] = builtin
    return name


def on_nodes(name: str) -> Callable[..., Tensor]:
    """The forms in DGL's top level, such as `dgl.u_add_v`, which take an edge type."""
    first, op, second = name.split("_") if "copy" not in name else (name[-1], "copy", "")

    def binary(g: DGLGraph, x_node: Tensor, y_node: Tensor, etype: Any = None) -> Tensor:
        return handle_of(_message(g, op, first + second, (x_node, y_node), etype))

    def unary(g: DGLGraph, x_node: Tensor, etype: Any = None) -> Tensor:
        return handle_of(_message(g, op, first, (x_node,), etype))

    return binary if second else unary


__all__ = ["edge_softmax", "gather_mm", "gsddmm", "gspmm"]
__all__ += ["segment_mm", "segment_reduce", "segment_softmax"]
__all__ += [_define(f"copy_{side}", "copy", side, None) for side in "uve"]
for _op in OPERATIONS:
    __all__ += [_define(f"{a}_{_op}_{b}", _op, a + b, None) for a, b in permutations("uve", 2)]
for _how in ("sum", "mean", "max", "min"):
    __all__ += [_define(f"u_{own}_e_{_how}", own, "ue", _how) for own in OPERATIONS[:4]]
    __all__ += [_define(f"copy_u_{_how}", "copy_lhs", "ue", _how)]
    __all__ += [_define(f"copy_e_{_how}", "copy_rhs", "ue", _how)]
eager_functions(globals())
