"""Under `torch.compile`, our calls are operators within one graph."""

import copy

import pytest
import torch
from cases import error
from torch.utils.checkpoint import checkpoint

import fusegraph
from fusegraph import nn, ops, pyg
from fusegraph._compiling import HAS_OPERATORS
from fusegraph.ops import e, u, v

pytestmark = pytest.mark.filterwarnings("ignore")
whole = pytest.mark.skipif(not HAS_OPERATORS, reason="needs PyTorch 2.8")


@pytest.fixture(autouse=True)
def forget():
    torch.compiler.reset()


def edge_index(nodes, edges, device):
    ring = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    return torch.cat([ring, torch.randint(nodes, (2, edges - nodes))], 1).to(device)


def results(function, *arguments, parameters=()):
    inputs = [x for x in arguments if torch.is_tensor(x) and x.requires_grad] + list(parameters)
    torch.manual_seed(1)
    out = function(*arguments)
    return [out, *torch.autograd.grad(out.float().sin().sum(), inputs)]


def assert_same(compiled, function, *arguments, tolerance=2e-5):
    parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    got, want = (results(f, *arguments, parameters=parameters) for f in (compiled, function))
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert error(ours, theirs) < tolerance


def assert_compiles_once(function, draw):
    """`draw` makes the arguments for so many nodes and edges."""
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for nodes, edges in [(13, 47), (19, 61), (23, 53)]:
            assert_same(compiled, function, *draw(nodes, edges))


def rows(count, device, width=6):
    return torch.randn(count, width, device=device, requires_grad=True)


def operations(graph, x, w):
    hidden = ops.concat([u(x), v(x) * e(w)]).tanh()
    total, each = ops.update_many(graph, [(hidden, "std"), (hidden.norm(), None)])
    weights = ops.edge_softmax(graph, each) * ops.u_dot_v(graph, x, x)
    heard = ops.attend(graph, u(x).dot(v(x)), (u(x) * e(weights)).dropout(0.25))
    degrees = graph.in_degrees(device=x.device)[:, None]
    return torch.cat([total, heard / degrees, ops.copy_u_max(graph, x)], 1)


@whole
def test_a_new_graph_does_not_compile_again(device):
    def draw(nodes, edges):
        graph = fusegraph.from_edge_index(edge_index(nodes, edges, device), nodes)
        return graph, rows(nodes, device), rows(edges, device)

    assert_compiles_once(operations, draw)


@whole
def test_graphs_can_be_made_inside(device):
    def function(ends, x, w):
        named = {("a", "to", "a"): (ends[0], ends[1]), ("a", "from", "a"): (ends[1], ends[0])}
        both = fusegraph.heterograph(named, {"a": x.shape[0]})
        first, second = ops.attend_each(both, u(x).dot(v(x)), u(x))
        third = ops.copy_e_sum(both["to"], w)
        return (
            operations(fusegraph.from_edge_index(ends, x.shape[0]), first + 2 * second, w)[:, :6]
            * third
        )

    assert_compiles_once(
        function, lambda n, m: (edge_index(n, m, device), rows(n, device), rows(m, device))
    )


@whole
def test_batches_read_out(device):
    def function(graph, x):
        centred = x - fusegraph.broadcast_nodes(graph, fusegraph.mean_nodes(graph, x))
        edges = fusegraph.readout_edges(graph, ops.u_mul_v(graph, x, x))
        return fusegraph.sum_nodes(graph, fusegraph.softmax_nodes(graph, centred) * x) + edges

    def draw(nodes, edges):
        member = fusegraph.from_edge_index(edge_index(nodes, edges, "cpu"), nodes)
        return fusegraph.batch([member] * (nodes // 4)), rows(nodes * (nodes // 4), device)

    assert_compiles_once(function, draw)


LAYERS = {
    "gat": lambda: nn.GATConv(6, 4, 2, attn_drop=0.3, residual=True, allow_zero_in_degree=False),
    "gatv2": lambda: nn.GATv2Conv(6, 4, 2),
    "biaffine": lambda: nn.BiaffineAttention(6),
    "gcn": lambda: nn.GraphConv(6, 4),
    "sage": lambda: nn.SAGEConv(6, 4, "pool"),
    "edge": lambda: nn.EdgeConv(6, 4),
}


@whole
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, device):
    assert_compiles_once(
        LAYERS[name]().to(device),
        lambda n, m: (fusegraph.from_edge_index(edge_index(n, m, device), n), rows(n, device)),
    )


def network(width):
    return torch.nn.Sequential(torch.nn.Linear(width, 5), torch.nn.ReLU(), torch.nn.Linear(5, 4))


PYG_LAYERS = {
    "gcn": lambda: pyg.GCNConv(6, 4),
    "sage": lambda: pyg.SAGEConv(6, 4, flow="target_to_source"),
    "gin": lambda: pyg.GINConv(network(6)),
    "gat": lambda: pyg.GATConv(6, 4, 2),
    "edge": lambda: pyg.EdgeConv(network(12), "mean"),
    "gine+": lambda: pyg.GINEConv(network(6)),
    "gatv2+": lambda: pyg.GATv2Conv(6, 4, 2, edge_dim=6),
    "transformer+": lambda: pyg.TransformerConv(6, 4, 2, edge_dim=6, bias=False),
    "pna+": lambda: pyg.PNAConv(6, 4, ["mean", "std"], ["linear"], torch.ones(4), edge_dim=6),
}


@whole
@pytest.mark.parametrize("name", PYG_LAYERS)
def test_pyg_layers(name, device):
    def draw(nodes, edges):
        features = [rows(edges, device)] * name.endswith("+")
        return rows(nodes, device), edge_index(nodes, edges, device), *features

    assert_compiles_once(PYG_LAYERS[name]().to(device), draw)


@whole
def test_edges_that_change_without_a_new_version_are_noticed(device):
    layer, x, ends = pyg.SAGEConv(6, 4).to(device), rows(9, device), edge_index(9, 30, device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    compiled(x, ends)
    ends.data.copy_(edge_index(9, 30, device))
    assert error(compiled(x, ends), layer(x, ends.clone())) < 1e-6


@whole
def test_a_graph_made_inside_can_be_used_outside(device):
    def function(ends):
        named = {("a", "r", "b"): (ends[0], ends[1]), ("b", "s", "a"): (ends[1], ends[0] // 2)}
        return fusegraph.heterograph(named, {"a": 9, "b": 9})["s"]

    ends, x = edge_index(9, 30, device), rows(9, device)
    graph = torch.compile(function, backend="aot_eager")(ends)
    want = ops.copy_u_sum(function(ends), x)
    assert torch.equal(ops.copy_u_sum(graph, x), want)
    assert torch.equal(ops.copy_u_sum(copy.deepcopy(graph), x), want)


@whole
def test_the_operators_pass_opcheck(device):
    calls = []

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "fusegraph":
                calls.append((function, args))
            return function(*args, **(kwargs or {}))

    def backend(module, _):
        def run(*arguments):
            with Recorder():
                return module(*arguments)

        return run

    def function(graph, x):
        return ops.attend(graph, u(x).dot(v(x)), u(x)) * graph.in_degrees(device=x.device)[:, None]

    graph = fusegraph.from_edge_index(edge_index(9, 30, device), 9)
    out = torch.compile(function, fullgraph=True, backend=backend)(graph, rows(9, device))
    with Recorder():
        out.sum().backward()
    assert {own.name() for own, _ in calls} == {
        f"fusegraph::{name}" for name in ("messages", "gradients", "structure")
    }
    for operator, arguments in calls:
        if "gradients" in operator.name():
            arguments = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, arguments)
        torch.library.opcheck(operator, arguments)


class Model(torch.nn.Module):
    def __init__(self, checkpointed=False):
        super().__init__()
        self.first, self.second = nn.GATConv(6, 4, 2), nn.SAGEConv(8, 3, "mean")
        self.checkpointed = checkpointed

    def hidden(self, graph, x):
        return torch.nn.functional.elu(self.first(graph, x)).flatten(1)

    def forward(self, graph, x):
        if self.checkpointed:
            return self.second(
                graph, checkpoint(lambda x: self.hidden(graph, x), x, use_reentrant=False)
            )
        return self.second(graph, self.hidden(graph, x))


@pytest.mark.parametrize("checkpointed", [False, True], ids=["plain", "checkpointed"])
def test_a_model_gives_the_eager_result_in_every_version(checkpointed, device):
    model = Model(checkpointed).to(device)
    compiled = torch.compile(model, fullgraph=HAS_OPERATORS, backend="aot_eager")
    for nodes in (9, 14, 11):
        graph = fusegraph.from_edge_index(edge_index(nodes, 40, device), nodes)
        assert_same(compiled, model, graph, rows(nodes, device))


@pytest.mark.skipif(HAS_OPERATORS, reason="needs a PyTorch before 2.8")
def test_an_older_version_says_what_one_graph_needs():
    graph = fusegraph.from_edge_index(edge_index(9, 30, "cpu"), 9)
    with pytest.raises(Exception, match="needs_pytorch_2_8"):
        torch.compile(Model(), fullgraph=True, backend="aot_eager")(graph, rows(9, "cpu"))


@whole
@pytest.mark.parametrize(
    "mode", ["default", pytest.param("reduce-overhead", marks=pytest.mark.cuda)]
)
def test_inductor_follows_new_edges_of_the_same_size(mode, device):
    model = Model().to(device)
    compiled = torch.compile(model, fullgraph=True, mode=mode)
    for _ in range(5):
        graph = fusegraph.from_edge_index(edge_index(9, 40, device), 9)
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(compiled, model, graph, rows(9, device))


@whole
def test_autocast_shows_in_the_compiled_graph(device):
    model = Model().to(device)
    graph = fusegraph.from_edge_index(edge_index(9, 40, device), 9)
    with torch.autocast(device.type, torch.bfloat16):
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert_same(compiled, model, graph, rows(9, device), tolerance=0.05)
