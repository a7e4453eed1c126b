"""Message and reduce functions of `fusegraph.dgl`: what is fused, and that no trace goes stale."""

import copy
import io
import math
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import fusegraph
from fusegraph import dgl
from fusegraph.dgl import _report
from fusegraph.dgl import function as fn

NODES, WIDTH = 9, 4


@pytest.fixture(autouse=True)
def fresh_report(monkeypatch):
    monkeypatch.setattr(_report, "_entries", {})


def drawn(device, edges=30):
    """The last node has no in-edge."""
    g = dgl.graph(torch.randint(NODES - 1, (2, edges)).unbind(), num_nodes=NODES).to(device)
    g.ndata["h"] = torch.randn(NODES, WIDTH, device=device, requires_grad=True)
    g.edata["w"] = torch.rand(edges, 1, device=device)
    return g


class Plain:
    """Edges and nodes as DGL gives them, with real tensors."""

    def __init__(self, **fields):
        vars(self).update(fields)


def on_edges(g, function):
    src, dst = ({k: rows[ids] for k, rows in g.ndata.items()} for ids in g.edges())
    return function(Plain(src=src, dst=dst, data=dict(g.edata)))


def node_by_node(g, message, reduce):
    sent, rows = on_edges(g, message), {}
    for node in g.edges()[1].unique().tolist():
        mailbox = {k: own[g.edges()[1] == node][None] for k, own in sent.items()}
        data = {k: own[node][None] for k, own in g.ndata.items()}
        rows[node] = reduce(Plain(mailbox=mailbox, data=data))["out"][0]
    blank = torch.zeros_like(rows[node])
    return torch.stack([rows.get(node, blank) for node in range(NODES)])


def passed(g, message, reduce):
    g.update_all(message, reduce)
    return g.ndata.pop("out")


def send(edges):
    return {"m": edges.src["h"] * edges.data["w"]}


def total(nodes):
    return {"out": nodes.mailbox["m"].sum(1)}


def test_three_builtin_calls_are_one_attend(device, calls):
    g = drawn(device)
    g.apply_edges(fn.u_dot_v("h", "h", "e"))
    g.edata["a"] = dgl.ops.edge_softmax(g, F.leaky_relu(g.edata.pop("e")))
    out = passed(g, fn.u_mul_e("h", "a", "m"), fn.sum("m", "out"))
    assert calls == ["attend"]
    wanted = node_by_node(
        g,
        lambda e: {"s": F.leaky_relu((e.src["h"] * e.dst["h"]).sum(1, True)), "h": e.src["h"]},
        lambda n: {"out": (n.mailbox["s"].softmax(1) * n.mailbox["h"]).sum(1)},
    )
    assert_close(out, wanted)
    assert_close(*(torch.autograd.grad(y.square().sum(), g.ndata["h"]) for y in (out, wanted)))


class Biaffine(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH + 1, WIDTH + 1))

    def score(self, edges):
        src, dst = edges.src["h"], edges.dst["h"]
        ones = torch.ones(len(src), 1, device=src.device)
        left, right = torch.cat([src, ones], 1), torch.cat([dst, ones], 1)
        return {"s": torch.einsum("ab,bc,ac->a", left, self.weight, right)}

    def reduce(self, nodes):
        return {"out": (nodes.mailbox["s"].softmax(1)[..., None] * nodes.mailbox["h"]).sum(1)}


def test_relations_share_one_call_on_every_new_graph(device, calls):
    layer = Biaffine().to(device)
    for edges in (20, 31, 17):
        parts = [drawn(device, edges + more) for more in range(3)]
        data = {("n", f"r{i}", "n"): own.edges() for i, own in enumerate(parts)}
        g, wanted = dgl.heterograph(data, {"n": NODES}), 0
        g.ndata["h"] = parts[0].ndata["h"]
        calls.clear()
        for name in g.etypes:
            g.apply_edges(layer.score, etype=name)
        both = (lambda e: {"s": e.data["s"], "h": e.src["h"]}, layer.reduce)
        g.multi_update_all(dict.fromkeys(g.etypes, both), "sum")
        assert calls == ["attend_each"]
        for own in parts:
            own.ndata["h"] = g.ndata["h"]
            wanted += node_by_node(own, lambda e: layer.score(e) | e.src, layer.reduce)
        assert_close(g.ndata["out"], wanted, atol=1e-4, rtol=1e-4)
        found = (torch.autograd.grad(y.sum(), layer.weight) for y in (g.ndata["out"], wanted))
        assert_close(*found, atol=1e-4, rtol=1e-4)
        layer.weight.data.mul_(-0.5)
    assert [(own.fused, own.calls) for own in dgl.report()] == [(True, 9)] * 3


GAIN = 1.0


class Settings(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.scale, self.table = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ELU()), 2, [1]
        self.register_buffer("shift", torch.ones(WIDTH))

    def helper(self, rows):
        return rows * self.scale if self.training else rows

    def simple(self, edges):
        return {"m": self.helper(self.net(edges.src["h"] * edges.dst["h"])) * GAIN + self.shift}

    def from_a_list(self, edges):
        return {"m": self.simple(edges)["m"] * self.table[0]}

    def from_a_value(self, edges):
        return {"m": self.simple(edges)["m"] * float(self.shift[0])}

    def from_a_product(self, edges):
        return {"m": self.simple(edges)["m"] * self.shift.exp()}

    def by_count(self, edges):
        return {"m": self.simple(edges)["m"] / len(edges.src["h"])}

    def by_shape(self, edges):
        return {"m": self.simple(edges)["m"] / edges.src["h"].shape[0]}


CHANGES = [
    lambda m: m.net[0].weight.data.neg_(),
    lambda m: setattr(m.net[0], "bias", nn.Parameter(m.net[0].bias + 1)),
    lambda m: setattr(m.net[0], "bias", None),
    lambda m: setattr(m, "scale", 3),
    lambda m: setattr(m.net[1], "alpha", 0.3),
    lambda m: m.net.append(nn.Tanh()),
    lambda m: m.shift.mul_(2),
    lambda m: m.table.insert(0, 5),
    lambda m: globals().update(GAIN=GAIN + 1),
    lambda m: m.eval(),
    lambda m: setattr(m, "helper", torch.sin),
    lambda m: m.net[0].register_forward_hook(lambda _, __, out: out * 2),
]


@pytest.mark.parametrize(
    "name", ["simple", "from_a_list", "from_a_value", "from_a_product", "by_count", "by_shape"]
)
def test_every_change_shows(name, device):
    layer = Settings().to(device)
    for index, change in enumerate(CHANGES):
        for edges in (20, 21 + index):
            g, message = drawn(device, edges), getattr(layer, name)
            wanted = node_by_node(g, message, total)
            assert_close(passed(g, message, total), wanted, atol=1e-4, rtol=1e-4)
        change(layer)
    assert all(own.fused for own in dgl.report())


def test_a_simple_function_is_traced_once(monkeypatch):
    layer, traces = Settings(), []
    trace = dgl._messages.trace
    monkeypatch.setattr(dgl._messages, "trace", lambda *args: traces.append(1) or trace(*args))
    layer.scale = math.pi
    for edges in (20, 21, 22):
        passed(drawn("cpu", edges), layer.simple, total)
    assert len(traces) == 1


def test_a_field_keeps_the_values_that_it_was_made_from(device):
    g, layer = drawn(device), Settings().to(device)
    g.ndata["h"] = g.ndata["h"].detach()
    for _ in range(2):
        wanted = on_edges(g, layer.simple)["m"]
        g.apply_edges(layer.simple)
        g.ndata["h"].add_(1), layer.shift.add_(1), layer.net[0].weight.data.add_(1)
        assert_close(g.edata["m"] + 0, wanted, atol=1e-4, rtol=1e-4)


def test_a_change_to_a_field_in_place_shows(device):
    g = drawn(device)
    g.apply_edges(fn.u_add_v("h", "h", "m"))
    wanted = g.edata["m"].detach().cpu().clone()
    g.edata["m"][3] = 0
    g.edata["m"].mul_(2)
    wanted[3] = 0
    assert_close(g.edata["m"].cpu(), 2 * wanted)
    assert_close(passed(g, fn.copy_e("m", "m"), total).sum(0).cpu(), 2 * wanted.sum(0))


def test_dropout_draws_once_for_each_stored_field(device):
    g, found = drawn(device, 200), []
    for _ in range(2):
        g.apply_edges(lambda edges: {"m": F.dropout(edges.src["h"], 0.5)})
        summed = passed(g, fn.copy_e("m", "m"), fn.sum("m", "out"))
        found.append(g.edata["m"].detach().cpu())
        assert_close(summed.sum(0).cpu(), found[-1].sum(0), atol=1e-4, rtol=1e-4)
        assert 0.35 < (found[-1] == 0).float().mean() < 0.65
    assert not torch.equal(*found)


SEEN = []


def counting(nodes):
    SEEN.append(nodes.mailbox["m"].shape[1])
    return total(nodes)


def branching(edges):
    return {"m": edges.src["h"] * (1 if edges.src["h"].sum() > 0 else 2)}


UNFUSED = [
    (send, lambda nodes: {"out": nodes.mailbox["m"][:, 0]}, "__getitem__"),
    (send, lambda nodes: {"out": nodes.mailbox["m"].cumsum(1).mean(1)}, "cumsum"),
    (
        send,
        lambda nodes: {"out": total(nodes)["out"] * math.log(nodes.mailbox["m"].shape[1])},
        "size",
    ),
    (send, counting, "SEEN.append"),
    (branching, total, "sum"),
]


@pytest.mark.parametrize(("message", "reduce", "cause"), UNFUSED)
def test_what_cannot_be_traced_runs_as_in_dgl_with_one_warning(message, reduce, cause, device):
    g = drawn(device)
    with pytest.warns(fusegraph.UnfusedWarning, match=cause) as warned:
        found = [passed(g, message, reduce) for _ in range(2)]
    assert len(warned) == 1
    assert_close(found, [node_by_node(g, message, reduce)] * 2)
    (entry,) = (own for own in dgl.report() if not own.fused)
    assert cause in entry.reason


def test_a_reducer_with_a_side_effect_is_called_once_for_each_degree():
    g = drawn("cpu")
    SEEN.clear()
    with pytest.warns(fusegraph.UnfusedWarning):
        passed(g, send, counting)
    assert SEEN == sorted(set(g.in_degrees().tolist()) - {0})


@pytest.mark.parametrize(("message", "reduce", "cause"), UNFUSED)
def test_strict_makes_that_an_error(message, reduce, cause, monkeypatch):
    monkeypatch.setattr(_report.FunctionEntry, "is_strict", True)
    for _ in range(2):
        with pytest.raises(dgl.UnfusedError, match=cause):
            passed(drawn("cpu"), message, reduce)


def test_a_mistake_in_a_function_is_its_own_error():
    with pytest.raises(KeyError, match="absent"):
        passed(drawn("cpu"), send, lambda nodes: {"out": nodes.mailbox["absent"]})
    with pytest.raises(RuntimeError, match="size"):
        passed(drawn("cpu"), send, lambda nodes: {"out": total(nodes)["out"] + torch.ones(3)})


def test_a_reducer_gives_zeros_on_a_graph_without_edges(device):
    g = drawn(device, 0)
    assert_close(passed(g, send, total), torch.zeros(NODES, WIDTH, device=device))


def test_an_initializer_fills_the_nodes_that_hear_nothing():
    g = drawn("cpu")
    g.set_n_initializer(lambda shape, dtype, ctx, _: torch.full(shape, 7, dtype=dtype, device=ctx))
    with pytest.warns(fusegraph.UnfusedWarning, match="initializer"):
        assert passed(g, send, total)[-1].tolist() == [7] * WIDTH


def test_an_extremum_across_relations_skips_those_that_miss_a_node(device):
    g = dgl.heterograph({("n", "a", "n"): ([0], [1]), ("n", "b", "n"): ([], [])}).to(device)
    g.ndata["h"] = torch.tensor([[-3.0], [5.0]], device=device)
    both = dict.fromkeys(g.etypes, (fn.copy_u("h", "m"), fn.max("m", "out")))
    for cross, wanted in (("max", -3), ("sum", -3), ("mean", -1.5)):
        g.multi_update_all(both, cross)
        assert g.ndata["out"].flatten().tolist() == [0, wanted]


def test_forces_can_be_differentiated_again(device):
    g = drawn(device)

    def energy(rows):
        g.ndata["h"] = rows
        g.apply_edges(fn.v_sub_u("h", "h", "d"))
        return passed(g, lambda e: {"m": e.data["d"].square().sum(1, True).sin()}, total)

    rows = torch.randn(NODES, 3, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradgradcheck(energy, rows, fast_mode=True)


def test_a_graph_with_an_expression_is_copied_and_handed_to_layers(device):
    g = drawn(device)
    g.ndata["h"] = g.ndata["h"].detach()
    g.apply_edges(fn.u_add_v("h", "h", "m"))
    wanted, file = on_edges(g, lambda e: e.src["h"] + e.dst["h"]), io.BytesIO()
    for layer in (dgl.nn.GINEConv().to(device), fusegraph.nn.GINEConv().to(device)):
        g.apply_edges(fn.u_add_v("h", "h", "m"))
        assert_close(layer(g, g.ndata["h"], g.edata["m"]), layer(g, g.ndata["h"], wanted))
    torch.save(g, file)
    file.seek(0)
    for own in (
        copy.deepcopy(g),
        pickle.loads(pickle.dumps(g)),
        torch.load(file, weights_only=False),
    ):
        assert own.device == g.device
        assert_close((own.edges(), own.edata["m"]), (g.edges(), wanted))


def test_a_function_may_set_a_field_of_its_edges(device):
    def message(edges):
        edges.data["kept"] = edges.src["h"] * 2
        return {"m": edges.data["kept"]}

    for _ in range(2):
        g = drawn(device)
        assert_close(passed(g, message, total).sum(0), g.edata["kept"].sum(0), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_function_may_call_torchscript(device):
    g, unit = drawn(device), torch.jit.CompilationUnit("def f(x, y):\n  return (x * y).sin()\n")
    message = lambda edges: {"m": unit.f(edges.src["h"], edges.dst["h"])}
    with pytest.warns(fusegraph.UnfusedWarning, match="compiled code"):
        assert_close(passed(g, message, total), node_by_node(g, message, total))


def test_a_compiled_model_breaks_its_graph_at_our_calls():
    layer = dgl.nn.GraphConv(WIDTH, WIDTH, allow_zero_in_degree=True)

    def model(g):
        with g.local_scope():
            g.ndata["h"] = layer(g, g.ndata["h"].sin())
            g.apply_edges(fn.u_dot_v("h", "h", "w"))
            g.edata["w"] = dgl.ops.edge_softmax(g, g.edata["w"].tanh())
            g.update_all(send, total)
            return dgl.sum_nodes(g, "out")

    compiled = torch.compile(model, backend="eager")
    for g in (drawn("cpu", 20), drawn("cpu", 25)):
        assert_close(compiled(g), model(g))


def test_shapes_and_types_are_dgls(device):
    g = drawn(device)
    g.ndata.update(x=torch.randn(NODES, device=device), id=g.nodes())
    g.apply_edges(fn.u_dot_v("x", "x", "d"))
    g.apply_edges(fn.copy_u("id", "from"))
    assert g.edata["d"].shape == (30,)
    assert_close(g.edata["from"] + 0, g.edges()[0])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda g: dgl.graph(([0], [-1])), "-1|negative"),
        (lambda g: dgl.graph(([0], [5]), num_nodes=3), "5"),
        (lambda g: dgl.graph(([0], [2**31]), idtype=torch.int32), "int32"),
        (lambda g: dgl.graph(([0, 1], [1])), "2"),
        (lambda g: g.ndata.update(x=torch.ones(2)), "number of nodes"),
        (lambda g: g.ndata.update(x=[1] * NODES), "list"),
        (lambda g: g.subgraph([1, 1]), "1"),
        (lambda g: g.in_edges(torch.tensor([1], dtype=torch.int32)), "int64"),
        (lambda g: g.apply_edges(lambda edges: edges.src["h"]), "dictionary"),
        (lambda g: g.apply_edges(lambda edges: {"m": torch.ones(2)}), "30 edges"),
        (lambda g: g.apply_edges(fn.u_dot_e("h", "w", "m")), "shapes"),
        (lambda g: g.update_all(fn.copy_u("h", "m"), fn.sum("other", "out")), "other"),
        (lambda g: g.update_all(send, total, etype="absent"), "absent"),
        (lambda g: g.multi_update_all({"_E": (send, total)}, "median"), "median"),
        (lambda g: dgl.ops.edge_softmax(g, torch.ones(3)), "30 edges"),
        (lambda g: dgl.ops.u_mul_e_sum(g, g.ndata["h"], g.edata["w"].double()), "float64"),
        (lambda g: dgl.ops.copy_u_sum(g, g.nodes()), "int64"),
        (lambda g: dgl.batch([g, g.int()]), "int32"),
        (lambda g: dgl.batch([g, dgl.graph(([0], [1]))]), "same fields"),
        (lambda g: dgl.nn.GraphConv(WIDTH, 2)(g, g.ndata["h"]), "allow_zero_in_degree"),
        (lambda g: dgl.nn.SAGEConv(2, 2, "median"), "median"),
    ],
)
def test_bad_input_is_a_dgl_error_that_names_the_cause(call, cause):
    with pytest.raises(dgl.DGLError, match=cause):
        call(drawn("cpu"))
