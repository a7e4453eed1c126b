"""Each function of an expression against PyTorch's on a tensor with a row for each edge."""

import weakref

import numpy as np
import pytest
import torch
from cases import small_graph
from plain import EDGES, NODES, assert_alike, each_dtype, leaves, random_graph, reduced
from torch.nn import functional as F

from fusegraph import _native, ops
from fusegraph._shapes import shape_of
from fusegraph.ops import e, shared, u, v

# One function serves both if it is alone. Each takes two values of shape [2, 5].
FUNCTIONS = {
    "sin": [lambda a, b: a.sin()],
    "cos": [lambda a, b: (a * 30).cos() / 30],
    "abs": [lambda a, b: abs(a)],
    "log1p": [lambda a, b: a.square().log1p()],
    "cube": [lambda a, b: a**3],
    "root": [lambda a, b: (abs(a) + 0.1) ** 0.5],
    "negative power": [lambda a, b: (abs(a) + 0.5).pow(-1.5)],
    "power of zero": [lambda a, b: a**0 * b],
    "power of a value": [lambda a, b: (abs(a) + 0.5) ** b.tanh()],
    "power of a number": [lambda a, b: 2**a],
    "maximum": [lambda a, b: a.maximum(b)],
    "minimum": [lambda a, b: a.minimum(b)],
    "clamp": [lambda a, b: a.clamp(-0.5, 0.7)],
    "clamp below": [lambda a, b: a.clamp(min=0)],
    "clamp above": [lambda a, b: a.clamp(max=b)],
    "clamp crossed": [lambda a, b: a.clamp(1, -1) * b],
    "<": [lambda a, b: (a < b) * a],
    "<=": [lambda a, b: (a.relu() <= 0) * b],
    ">": [lambda a, b: (a.relu() > 0) * b],
    ">=": [lambda a, b: (a.relu() >= b.relu()) * b],
    "reflected": [lambda a, b: (0.3 < a) * b],
    "NumPy on the left": [
        lambda a, b: (np.float64(0.25) < a) * (np.float64(2) * b),
        lambda a, b: (a > 0.25) * 2 * b,
    ],
    "eq": [lambda a, b: a.relu().eq(b.relu()) * a],
    "ne": [lambda a, b: a.relu().ne(0) * b],
    "where": [lambda a, b: ops.where(a > b, a, 2), lambda a, b: torch.where(a > b, a, 2)],
    "silu": [lambda a, b: a.silu(), lambda a, b: F.silu(a)],
    "gelu": [lambda a, b: a.gelu(), lambda a, b: F.gelu(a)],
    "gelu by tanh": [lambda a, b: a.gelu("tanh"), lambda a, b: F.gelu(a, approximate="tanh")],
    "elu": [lambda a, b: a.elu(0.3), lambda a, b: F.elu(a, 0.3)],
    "softplus": [lambda a, b: a.softplus(), lambda a, b: F.softplus(a)],
    "softplus with beta": [lambda a, b: a.softplus(0.5), lambda a, b: F.softplus(a, 0.5)],
    "norm": [lambda a, b: a.norm(), lambda a, b: a.norm(dim=-1, keepdim=True)],
    "mean": [lambda a, b: a.mean(), lambda a, b: a.mean(-1, True)],
    "sum": [lambda a, b: a.sum(2, True)],
    "sum over the first": [lambda a, b: (a * b).sum(1, True)],
    "sum from the end": [lambda a, b: a.sum(-2, True)],
    "narrow": [lambda a, b: a.narrow(-1, 1, 3)],
    "std of equal numbers": [lambda a, b: torch.std(a * (b[..., :1] > 0), -1)],
    "softmax": [lambda a, b: a.softmax(), lambda a, b: a.softmax(-1)],
    "log_softmax": [lambda a, b: a.log_softmax(), lambda a, b: a.log_softmax(-1)],
    "norm_of_heads": [lambda a, b: a.norm(dim=1)],
    "vector_norm": [lambda a, b: torch.linalg.vector_norm(a, dim=(1, 2), keepdim=True)],
    "matrix_norm": [lambda a, b: torch.linalg.norm(a, "fro", (1, 2), True)],
    "layer_norm": [lambda a, b: a.layer_norm(eps=0.1), lambda a, b: F.layer_norm(a, [5], eps=0.1)],
    "outer": [
        lambda a, b: a.outer(b[..., :3]),
        lambda a, b: a[..., None] * b[..., None, :3],
    ],
    "matmul_each": [
        lambda a, b: a.matmul_each(b.reshape(5, 2)),
        lambda a, b: a @ b.reshape(-1, 5, 2),
    ],
}


@each_dtype
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_pytorchs(name, dtype, device):
    graph, ours, theirs = random_graph(), FUNCTIONS[name][0], FUNCTIONS[name][-1]
    src, dst = graph.edges()
    x, y, w = inputs = leaves(device, dtype, (NODES, 2, 5), (NODES, 2, 5), (EDGES, 2, 5))
    # On the edges, and hoisted to the nodes.
    for value, rows in (
        (ours(u(x) + v(y), e(w)), theirs(x[src] + y[dst], w)),
        (ours(u(x), u(y)), theirs(x[src], y[src])),
    ):
        assert shape_of(value) == rows.shape[1:]
        got = [ops.apply_edges(graph, value), ops.update_all(graph, value, "sum")]
        assert_alike(got, [rows, reduced(graph, rows, "sum")], inputs)


@each_dtype
def test_shared_weights(dtype, device):
    graph = random_graph()
    src, dst = graph.edges()
    x, weight, scale, shift = inputs = leaves(device, dtype, (NODES, 3), (3, 5), 5, 5)
    value = ((u(x) * v(x)) @ weight).layer_norm(scale, shift)
    rows = F.layer_norm((x[src] * x[dst]) @ weight, [5], scale, shift)
    assert_alike([ops.update_all(graph, value, "mean")], [reduced(graph, rows, "mean")], inputs)


@each_dtype
@pytest.mark.parametrize("kind", [torch.int64, torch.int32, torch.uint8])
def test_tables_by_type(kind, dtype, device):
    graph, types = random_graph(), torch.randint(3, (EDGES,), device=device)
    src = graph.edges()[0]
    x, table, weights = inputs = leaves(device, dtype, (NODES, 3), (4, 5), (4, 3, 5))
    value = u(x).matmul_by_type(weights, types.to(kind)) * ops.lookup(table, types.to(kind))
    rows = (x[src, None] @ weights[types]).squeeze(1) * table[types]
    assert shape_of(value) == (5,)
    got = [ops.apply_edges(graph, value), ops.update_all(graph, value, "max")]
    assert_alike(got, [rows, reduced(graph, rows, "max")], inputs)


def test_types_are_read_once_until_they_change(device, monkeypatch):
    graph, table = small_graph(), torch.tensor([5.0, 7.0], device=device)
    types, conversions, convert = (
        torch.zeros(8, dtype=torch.int64, device=device),
        [],
        _native.Types,
    )
    monkeypatch.setattr(_native, "Types", lambda ids: conversions.append(1) or convert(ids))

    def total(own):
        return ops.apply_edges(graph, ops.lookup(table, own)).sum().item()

    assert (total(types), total(types), len(conversions)) == (40, 40, 1)
    types[:2].add_(1)
    assert (total(types), total(types), len(conversions)) == (44, 44, 2)
    with torch.inference_mode():
        unversioned = types.clone()
        assert total(unversioned) == 44
        assert total(unversioned.fill_(1)) == 56
    alive = weakref.ref(types)
    del types
    assert alive() is None


def test_bad_types(device):
    graph, table = small_graph(), torch.randn(2, 3, device=device)
    good = torch.zeros(8, dtype=torch.int64, device=device)
    for types, kind, cause in (
        (good.float(), TypeError, "integers, not torch.float32"),
        (good.bool(), TypeError, "integers, not torch.bool"),
        (good.to_sparse(), TypeError, "must be dense"),
        (good.to("meta"), TypeError, "on meta"),
        ([0] * 8, TypeError, "Tensor, not list"),
        (good.view(2, 4), ValueError, r"not shape \[2, 4\]"),
        (good - 1, ValueError, "-1 at position 0"),
        (good + 2, ValueError, "type 2 is out of range"),
        (good[:5], ValueError, "5 types for the 8 edges"),
    ):
        with pytest.raises(kind, match=cause):
            ops.apply_edges(graph, ops.lookup(table, types))
    with pytest.raises(ValueError, match="a row for each type"):
        ops.apply_edges(graph, ops.lookup(table.sum(), good))


def test_what_is_not_chosen_and_a_norm_of_zero_give_no_gradient(device):
    graph, x = small_graph(), torch.zeros(6, 3, device=device, requires_grad=True)
    keep = torch.zeros(8, dtype=torch.bool, device=device)
    for value in (ops.where(e(keep), (u(x) - v(x)).log(), 0), (u(x) - v(x)).norm()):
        out = ops.update_all(graph, value, "sum")
        assert not out.any()
        assert not torch.autograd.grad(out.sum(), x)[0].any()


def test_a_comparison_has_a_gradient_of_zero(device):
    graph, x = small_graph(), torch.randn(6, 3, device=device, requires_grad=True)
    (ops.update_all(graph, u(x) < v(x), "sum").sum() + x.sum()).backward()
    assert torch.equal(x.grad, torch.ones_like(x))


def test_an_expression_prints_as_it_was_written():
    x, weight = torch.ones(6, 3), torch.ones(3, 2)
    gap = (u(x) - v(x) * 2).relu()
    assert repr((gap * gap) @ weight) == (
        "Expr(x0 = (u(float32[6, 3]) - v(float32[6, 3]) * 2).relu(); "
        "(x0 * x0).matmul(float32[3, 2]), shape=[2])"
    )
    for _ in range(2000):
        gap = gap + gap
    assert len(repr(gap)) < 100_000


def test_an_expression_is_hashable_and_has_no_truth():
    value = u(torch.ones(3))
    assert {value: 1}[value] == 1
    assert value in [value + 1, value]
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(value > 0)
    with pytest.raises(TypeError, match="eq and ne"):
        ops.where(value == 0, 1, value)


@pytest.mark.parametrize(
    "write, kind, cause",
    [
        (lambda a, t: a.clamp(), ValueError, "min, max or both"),
        (lambda a, t: a.gelu("erf"), ValueError, "'none' or 'tanh'"),
        (lambda a, t: a.narrow(1, 2, 2), IndexError, "outside an axis"),
        (lambda a, t: torch.cross(a.outer(a), a.outer(a)), ValueError, "needs dim"),
        (lambda a, t: torch.linalg.norm(a.outer(a), 1, (1, 2)), ValueError, "Frobenius"),
        (lambda a, t: a @ t, ValueError, "cannot be multiplied"),
        (lambda a, t: a @ a, ValueError, "cannot be multiplied"),
        (lambda a, t: a.matmul(a), TypeError, "Tensor, not Expr"),
        (lambda a, t: a.sum(0), ValueError, "dim 0 is the edges"),
        (lambda a, t: a[0], IndexError, "axis 0 of an expression is the edges"),
        (lambda a, t: a[:, 3], IndexError, "outside an axis of size 3"),
        (lambda a, t: a[:, t.long()], TypeError, "no Tensor as an index"),
        (lambda a, t: a.view(8, 3), ValueError, "starts with -1"),
        (lambda a, t: list(a), TypeError, "not iterable"),
        (lambda a, t: a.matmul_each(shared(t)), ValueError, "cannot be multiplied"),
        (lambda a, t: a.layer_norm(t[0, :2]), ValueError, r"\[2\]"),
        (lambda a, t: a**t, TypeError, "wrap a tensor"),
        (lambda a, t: t * a, TypeError, "wrap a tensor"),
        (lambda a, t: t < a, TypeError, "wrap a tensor"),
        (lambda a, t: ops.where(t > 0, a, a), TypeError, "wrap a tensor"),
    ],
)
def test_bad_operands(write, kind, cause, device):
    x = torch.randn(6, 3, device=device)
    with pytest.raises(kind, match=cause):
        ops.apply_edges(small_graph(), write(u(x), x))
