"""Several messages in one call, and the standard deviation."""

import pytest
import torch
from cases import error, small_graph
from plain import EDGES, NODES, assert_alike, each_dtype, leaves, random_graph, reduced

from fusegraph import ops
from fusegraph.ops import e, u, v

REDUCERS = ["sum", None, "mean", "max", "min", "std"]


@each_dtype
def test_std_divides_by_the_number_of_messages(dtype, device):
    graph = random_graph()
    x, w = inputs = leaves(device, dtype, (NODES, 4), (EDGES, 1))
    want = reduced(graph, x[graph.edges()[0]] * w, "std")
    assert_alike([ops.update_all(graph, u(x) * e(w), "std")], [want], inputs)


@each_dtype
def test_each_message_has_its_result(dtype, device):
    graph = random_graph()
    src, dst = graph.edges()
    x, w, weight, fixed = leaves(device, dtype, (NODES, 4), (EDGES, 4), (4, 3), (NODES, 2))
    fixed = fixed.detach()
    value, rows = (u(x) * v(x) + e(w)).tanh() @ weight, (x[src] * x[dst] + w).tanh() @ weight
    messages = [(value, how) for how in REDUCERS] + [(value.norm(), "sum"), (u(fixed), "max")]
    want = [reduced(graph, rows, how) for how in REDUCERS]
    want.append(reduced(graph, rows.norm(dim=1, keepdim=True), "sum"))
    want.append(reduced(graph, fixed[src], "max"))
    got = ops.update_many(graph, iter(messages))
    assert type(got) is list
    assert_alike(got, want, [x, w, weight])
    assert_alike(got[1:3], want[1:3], [x, w, weight])


def test_a_repeated_message_gives_results_of_their_own(device):
    graph, w = small_graph(), torch.ones(8, 2, device=device)
    value = e(w)
    first, *others = ops.update_many(graph, [(value, None)] * 2 + [(value, "sum")] * 2)
    first.zero_()
    others[1].zero_()
    assert [own.sum().item() for own in (w, others[0], others[2])] == [16] * 3


@pytest.mark.parametrize("reduce", REDUCERS)
def test_a_result_that_is_changed_in_place_never_gives_a_wrong_gradient(reduce, device):
    graph, x = small_graph(), torch.randn(6, 3, device=device, requires_grad=True)
    value = (u(x) - v(x)).exp()

    def gradient(double):
        first, second = ops.update_many(graph, [(value, reduce), (value.square(), "max")])
        return torch.autograd.grad(double(first).sum() + second.sum(), x)[0]

    if reduce == "std":
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            gradient(lambda out: out.mul_(2))
    else:
        assert error(gradient(lambda out: out.mul_(2)), gradient(lambda out: out * 2)) < 1e-6


def test_a_plan_counts_the_results(device):
    graph, x = small_graph(), torch.randn(6, 8, device=device)
    plan = ops.explain(ops.update_many, graph, [(u(x), "sum"), (u(x) * v(x), None)])
    assert plan.fused_bytes >= x.nbytes


def test_bad_messages(device):
    graph, value = small_graph(), u(torch.randn(6, 3, device=device))
    for messages, kind, cause in (
        ([], ValueError, "at least one message"),
        ([value], TypeError, "pairs, not Expr"),
        ([(value, "median")], ValueError, "not 'median'"),
        ([(torch.ones(8), "sum")], TypeError, "wrap a tensor"),
        ([(value.reshape(2, 2), None), (value, "sum")], ValueError, "cannot become"),
    ):
        with pytest.raises(kind, match=cause):
            ops.update_many(graph, messages)
        with pytest.raises(kind, match=cause):
            ops.explain(ops.update_many, graph, messages)
