"""`accelerate` on PyG's models, and on layers such as its users write."""

import copy
import itertools
import pickle

import pytest
import torch
from plain import assert_alike
from test_pyg import EDGES, NODES, PNA, edges
from torch.nn import functional as F

import fusegraph
from fusegraph import _native

pytestmark = pytest.mark.pyg
NUMBERS = itertools.count()


def near(position, batch):
    """SchNet's graph, which would otherwise need `torch_cluster`."""
    pairs = (torch.cdist(position, position) < 2) & (batch[:, None] == batch)
    ends = pairs.fill_diagonal_(False).nonzero().t()
    return ends, (position[ends[0]] - position[ends[1]]).norm(dim=-1)


def model_and_inputs(name, device):
    from torch_geometric.nn import models

    x, attr = (torch.randn(rows, 6).to(device).requires_grad_() for rows in (NODES, EDGES))
    ends, batch = edges(device), (torch.arange(NODES) // 4).to(device)
    if name == "AttentiveFP":
        return models.AttentiveFP(6, 8, 3, 6, 3, 2), (x, ends, attr, batch), [x, attr]
    if name == "SchNet":
        position = torch.randn(NODES, 3).to(device).requires_grad_()
        model = models.SchNet(8, 8, 2, 5, interaction_graph=near)
        return model, (torch.randint(1, 9, (NODES,)).to(device), position, batch), [position]
    options = {
        "GAT": {"heads": 2},
        "GAT:v2": {"heads": 2, "v2": True, "edge_dim": 6},
        "PNA": PNA | {"towers": 2},
        "EdgeCNN:norm": {"norm": "batch_norm", "act": "tanh"},
    }.get(name, {})
    model = getattr(models, name.partition(":")[0])(6, 8, 3, 4, **options)
    return model, (x, ends, None, attr) if "edge_dim" in options else (x, ends), [x]


@pytest.mark.parametrize(
    "name", "GCN GraphSAGE GIN GAT GAT:v2 PNA EdgeCNN EdgeCNN:norm AttentiveFP SchNet".split()
)
def test_pygs_models_are_fused_whole(name, device, calls):
    model, given, leaves = model_and_inputs(name, device)
    want, keys = model.to(device)(*given), list(model.state_dict())
    report = fusegraph.accelerate(model)
    assert "not run yet" in str(report)
    assert_alike([model(*given)], [want], [*leaves, *model.parameters()], 1e-5)
    assert len(report) >= 2
    assert all(entry.fused for entry in report)
    assert list(model.state_dict()) == keys
    assert not {"apply_edges", "edge_softmax"} & set(calls)
    assert ("attend" in calls) == name.startswith(("GAT", "Att"))


@pytest.mark.parametrize("name", ["GCN", "GAT", "GAT:v2"])
def test_layers_that_add_loops_share_one_graph_until_it_changes(name, device, monkeypatch):
    model, given, _ = model_and_inputs(name, device)
    reference = copy.deepcopy(model.to(device))
    fusegraph.accelerate(model)
    built, structure = [], _native.Structure
    monkeypatch.setattr(_native, "Structure", lambda *args: built.append(1) or structure(*args))
    model(*given), model(*given)
    assert len(built) == 1
    given[1][1, :9] = 3
    torch.testing.assert_close(model(*given), reference(*given))


def test_an_accelerated_model_is_copied_and_pickled(device):
    model, given, _ = model_and_inputs("GAT", device)
    report = fusegraph.accelerate(model.to(device))
    want = model(*given)
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for parameter in model.parameters():
        parameter.data.zero_()
    for twin in twins:
        torch.testing.assert_close(twin(*given), want)
        assert [entry.calls for entry in fusegraph.accelerate(twin)] == [4] * 3
    assert [entry.calls for entry in report] == [2] * 3


def test_attention_dropout_is_that_of_the_weights_that_are_returned(device):
    from torch_geometric.nn import GATConv

    layer = GATConv(6, 4, 3, dropout=0.5, bias=False).to(device)
    fusegraph.accelerate(layer)
    x = torch.randn(NODES, 6, device=device)
    out, ((src, dst), weights) = layer(x, edges(device), return_attention_weights=True)
    assert 0.3 < (weights == 0).float().mean() < 0.7
    sent = layer.lin(x).view(-1, 3, 4)[src] * weights[..., None]
    torch.testing.assert_close(out, sent.new_zeros(NODES, 3, 4).index_add(0, dst, sent).flatten(1))


def users_layer(message, aggr="add", **methods):
    from torch_geometric.nn import MessagePassing

    class Own(MessagePassing):
        def __init__(self):
            super().__init__(aggr)
            self.lin, self.table = torch.nn.Linear(12, 6), torch.nn.Embedding(3, 6)

        def forward(self, x, edge_index, attr, kinds):
            return self.propagate(edge_index, x=x, attr=attr, kinds=kinds)

    methods["message"] = message
    for name, method in methods.items():
        method.__name__ = name
    # PyG keeps what it generates for a class under the class's name.
    return type(f"Own{next(NUMBERS)}", (Own,), methods)()


def run_both_ways(layer, device):
    x, attr = (torch.randn(rows, 6).to(device).requires_grad_() for rows in (NODES, EDGES))
    given = (x, edges(device), attr, torch.randint(3, (EDGES,)).to(device))
    want = layer.to(device)(*given)
    report = fusegraph.accelerate(layer)
    for _ in range(2):
        assert_alike([layer(*given)], [want], [x, attr, *layer.parameters()], 1e-5)
    return report[0]


def by_attribute(self, x_i, x_j, index, size_i):
    import torch_geometric

    score = (x_i * x_j).sum(-1, keepdim=True)
    return torch_geometric.utils.softmax(score, index, num_nodes=size_i) * x_j


def own_aggregate(self, inputs, index, dim_size):
    from torch_geometric.utils import scatter

    return sum(scatter(inputs, index, 0, dim_size, how) for how in ("mean", "max", "sum"))


@pytest.mark.parametrize(
    "message, methods",
    [
        (lambda self, x_i, x_j, attr: F.silu(self.lin(torch.cat([x_i - x_j, attr], 1))), {}),
        (lambda self, x_j, kinds: x_j * self.table(kinds) * (kinds == 1).float().view(-1, 1), {}),
        (lambda self, x, edge_index_i, edge_index_j: x[edge_index_j] * x[edge_index_i], {}),
        (lambda self, x_j, attr: torch.erf(x_j) * attr, {"update": lambda self, out, x: out + x}),
        (by_attribute, {}),
        (lambda self, x_j, attr: x_j * attr, {"aggregate": own_aggregate}),
    ],
)
def test_a_users_layer_is_fused(message, methods, device, calls):
    assert run_both_ways(users_layer(message, **methods), device).fused
    assert "apply_edges" not in calls


def own_propagate(self, *args, **kwargs):
    from torch_geometric.nn import MessagePassing

    return MessagePassing.propagate(self, *args, **kwargs) * 2


@pytest.mark.parametrize(
    "message, aggr, cause",
    [
        (lambda self, x_i, x_j: (x_i * x_j).sort(-1).values, "add", "sort"),
        (lambda self, x_j: x_j * 2 if x_j.mean() > 0 else x_j, "add", "mean"),
        (lambda self, x_j, attr: x_j + attr, "mul", "scatter_reduce"),
    ],
)
def test_the_report_names_what_prevents_fusing(message, aggr, cause, device):
    with pytest.warns(fusegraph.UnfusedWarning, match=cause) as caught:
        entry = run_both_ways(users_layer(message, aggr), device)
    assert sum(own.category is fusegraph.UnfusedWarning for own in caught) == 1
    assert not entry.fused
    assert cause in entry.reason


def test_hooks_and_overrides_run_as_before(device):
    layer = users_layer(lambda self, x_j: x_j)
    layer.register_message_forward_hook(lambda module, inputs, out: out * 3)
    with pytest.warns(fusegraph.UnfusedWarning, match="hook"):
        assert not run_both_ways(layer, device).fused
    layer = users_layer(lambda self, x_j: x_j, propagate=own_propagate)
    assert "own propagate" in run_both_ways(layer, device).reason


def test_a_model_without_message_passing():
    assert len(fusegraph.accelerate(torch.nn.Linear(2, 2))) == 0
    with pytest.raises(TypeError, match="not str"):
        fusegraph.accelerate("model")
