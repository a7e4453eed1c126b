"""`explain` gives the plan of each operation, as that call would run."""

import weakref

import pytest
import torch
from cases import small_graph
from torch import nn

import fusegraph
from fusegraph import ops
from fusegraph.ops import e, explain, u, v


def lines(plan: ops.Plan, label: str) -> list[str]:
    pairs = (line.split(maxsplit=1) for line in str(plan).splitlines())
    return [text for own, text in pairs if own == label]


def dense_graph(nodes: int) -> fusegraph.Graph:
    src, dst = torch.cartesian_prod(torch.arange(nodes), torch.arange(nodes)).T
    edges = {("word", "all", "word"): (src, dst), ("word", "most", "word"): (src[9:], dst[9:])}
    return fusegraph.heterograph(edges)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_each_reducer_has_its_plan(reduce: str, device: torch.device) -> None:
    graph, x = small_graph(), torch.randn(6, 8, device=device)
    plan = explain(ops.update_all, graph, (u(x) - v(x)).tanh(), reduce=reduce)
    assert isinstance(plan, ops.Plan)
    # A mean is planned as a sum of messages that are divided by the degree.
    assert f"the {reduce.replace('mean', 'sum')} of the messages" in lines(plan, "stage")[0]
    assert ("in-degree" in str(plan)) == (reduce == "mean")
    assert repr(plan) == str(plan)


def test_the_bytes_are_the_result_and_the_values_on_the_edges(device: torch.device) -> None:
    graph, x = small_graph(), torch.randn(6, 8, device=device, dtype=torch.float64)
    plan = explain(ops.update_all, graph, u(x), "sum")
    assert plan.fused_bytes == ops.update_all(graph, u(x), "sum").nbytes
    assert plan.materialized_bytes == plan.fused_bytes + ops.copy_u(graph, x).nbytes
    plan = explain(ops.apply_edges, graph, u(x).dot(v(x)))
    assert "the message of each edge" in lines(plan, "stage")[0]
    assert plan.fused_bytes == ops.u_dot_v(graph, x, x).nbytes


def test_a_softmax_names_its_end_and_takes_a_tensor(device: torch.device) -> None:
    graph = small_graph()
    logits = torch.randn(graph.num_edges(), 2, device=device)
    by_dst = explain(ops.edge_softmax, graph, logits)
    by_src = explain(ops.edge_softmax, graph, e(logits), norm_by="src")
    assert lines(by_dst, "stage")[0].endswith("at each destination")
    assert lines(by_src, "stage")[0].endswith("at each source")


def test_backward_shows_when_the_run_would_record_it(device: torch.device) -> None:
    graph, x = small_graph(), torch.randn(6, 2, 4, device=device)
    y = torch.randn(6, 2, 4, device=device)

    def plan() -> ops.Plan:
        return explain(ops.attend, graph, (u(x) - v(y)).abs().sum(), u(x).dropout(0.5))

    assert lines(plan(), "forward")
    assert not lines(plan(), "backward")
    y.requires_grad_()
    assert lines(plan(), "backward")
    assert sum("with a gradient" in line for line in lines(plan(), "input")) == 1
    with torch.no_grad():
        assert not lines(plan(), "backward")


def test_several_relations_share_one_plan(device: torch.device) -> None:
    graph, x = dense_graph(32), torch.randn(32, 64, device=device)
    plan = explain(ops.attend_each, graph, u(x).dot(v(x)), u(x))
    assert len(lines(plan, "relation")) == 2
    assert lines(plan, "kernel")[0].startswith("dense tiles")
    one = explain(ops.attend_each, graph, u(x).dot(v(x)), u(x), etypes=["most"])
    assert str(one) == str(explain(ops.attend, graph["most"], u(x).dot(v(x)), u(x)))
    assert "1015 edges" in lines(one, "relation")[0]
    assert not lines(explain(ops.attend_each, graph, u(x).dot(v(x)), u(x), []), "relation")


def test_a_result_that_fits_no_memory_is_planned(device: torch.device) -> None:
    graph = fusegraph.graph(([0], [0]), num_nodes=1)
    x = torch.zeros(1, 2**20, 1, device=device)
    plan = explain(ops.apply_edges, graph, u(x) * v(x.view(1, 1, -1)))
    assert plan.fused_bytes >= 4 * 2**40


def test_a_plan_keeps_no_tensor(device: torch.device) -> None:
    x = torch.randn(6, 8, device=device, requires_grad=True)
    plan, storage = explain(ops.apply_edges, small_graph(), u(x)), weakref.ref(x.untyped_storage())
    del x
    assert storage() is None
    assert lines(plan, "input")


def test_the_plan_follows_autocast(device: torch.device) -> None:
    graph, x = small_graph(), torch.randn(6, 8, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        narrow = explain(ops.apply_edges, graph, u(x))
    assert narrow.fused_bytes < explain(ops.apply_edges, graph, u(x)).fused_bytes


def test_bad_arguments_fail_as_the_run_does(device: torch.device) -> None:
    graph, x = small_graph(), torch.randn(6, 8, device=device)
    for message, reduce in ((u(x), "median"), (u(x[:5]), "sum"), (u(x) + v(x[:, :3]), "max")):
        with pytest.raises(ValueError) as run:
            ops.update_all(graph, message, reduce)
        with pytest.raises(ValueError) as planned:
            explain(ops.update_all, graph, message, reduce)
        assert str(planned.value) == str(run.value)
    with pytest.raises(TypeError, match="'reduce'"):
        explain(ops.update_all, graph, u(x))
    with pytest.raises(TypeError, match=r"attend, attend_each, .* not copy_u_sum"):
        explain(ops.copy_u_sum, graph, x)
    with pytest.raises(TypeError, match="not a Graph"):
        explain(graph, u(x))


def test_a_network_is_fused_with_its_dropout_and_a_limit_is_named(device: torch.device) -> None:
    graph, x = small_graph(), torch.randn(6, 8, device=device)

    def plan(hidden: int) -> ops.Plan:
        steps = nn.Linear(8, hidden), nn.SiLU(), nn.Dropout(0.1), nn.Linear(hidden, 8), nn.Tanh()
        return explain(ops.update_all, graph, nn.Sequential(*steps).to(device)(u(x) * v(x)), "sum")

    assert lines(plan(256), "kernel")[0].startswith("fused edge network")
    assert lines(plan(256), "backward")[0].startswith("fused edge network")
    assert lines(plan(257), "kernel")[0].startswith("dense products on chunks")
    assert "at most 256 wide, not 257" in str(plan(257))
