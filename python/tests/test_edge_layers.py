"""The layers with networks on edges: against a live DGL, and on their own on the test device."""

import copy
import pickle

import pytest
import torch
from cases import error, small_graph
from plain import EDGES, NODES, assert_alike, each_dtype, leaves, random_graph, reduced
from torch.nn import Linear, ReLU, Sequential

import fusegraph
from fusegraph import nn

SCALERS = ["identity", "amplification", "attenuation"]


def mlp(inputs, outputs):
    return Sequential(Linear(inputs, 5), ReLU(), Linear(5, outputs))


# How to make a layer from `dgl.nn` or `fusegraph.nn`, and its inputs: `h` is four features for
# each node, `x` three coordinates, and `e` four features for each edge.
LAYERS = {
    "egnn": (lambda nn: nn.EGNNConv(4, 6, 3), "hx"),
    "egnn with edges": (lambda nn: nn.EGNNConv(4, 6, 3, edge_feat_size=4), "hxe"),
    "cfconv": (lambda nn: nn.CFConv(4, 4, 6, 3), "he"),
    "gine": (lambda nn: nn.GINEConv(init_eps=0.3), "he"),
    "gine learning": (lambda nn: nn.GINEConv(mlp(4, 3), learn_eps=True), "he"),
    "gated": (lambda nn: nn.GatedGCNConv(4, 4, 4), "he"),
    "gated bare": (lambda nn: nn.GatedGCNConv(4, 4, 3, batch_norm=False, activation=None), "he"),
    "pna": (lambda nn: nn.PNAConv(4, 4, ["mean", "max", "min", "sum", "std"], SCALERS, 1.5), "h"),
    "pna towers": (
        lambda nn: nn.PNAConv(4, 6, ["var", "moment4"], SCALERS[::-1], 2, 0, 2, 4),
        "he",
    ),
    "edgeconv": (lambda nn: nn.EdgeConv(4, 3, allow_zero_in_degree=True), "h"),
    "edgeconv normalised": (lambda nn: nn.EdgeConv(4, 3, True, True), "h"),
    "nnconv": (lambda nn: nn.NNConv(4, 3, mlp(4, 12)), "he"),
    "nnconv sum": (lambda nn: nn.NNConv(4, 3, mlp(4, 12), "sum", residual=True), "he"),
    "nnconv max": (lambda nn: nn.NNConv(4, 4, mlp(4, 16), "max", True, bias=False), "he"),
    "pooling": (lambda nn: nn.GlobalAttentionPooling(mlp(4, 1), Linear(4, 3)), "h"),
}
ALL = LAYERS | {"mesh": (lambda nn: nn.MeshGraphNetBlock(4, 4, [6, 5]), "he")}


def inputs_of(kinds, graph, device, dtype):
    nodes = graph.num_src_nodes()
    shapes = {"h": (nodes, 4), "x": (nodes, 3), "e": (graph.num_edges(), 4)}
    return leaves(device, dtype, *(shapes[kind] for kind in kinds))


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def assert_layers_alike(ours, theirs, call, inputs):
    """`call` runs a layer. Both have the same results, gradients and state after it."""
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    got, want = listed(call(ours)), listed(call(theirs))
    upstream, found = [torch.randn_like(own) for own in want], []
    for layer, outputs in ((ours, got), (theirs, want)):
        wanted = [*inputs, *layer.parameters()]
        gradients = torch.autograd.grad(outputs, wanted, upstream, allow_unused=True)
        found.append([*outputs, *gradients, *layer.buffers()])
    for index, (a, b) in enumerate(zip(*found, strict=True)):
        if a is not None or b is not None:
            assert error(a, b) < (2e-4 if b.dtype == torch.float32 else 1e-9), index


def twins(make, dtype):
    import dgl

    theirs, ours = make(dgl.nn).to(dtype), make(nn).to(dtype)
    for name, value in theirs.state_dict().items():
        if value.is_floating_point():
            value.uniform_(0.5 if name.endswith("var") else -0.7, 0.7)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.dgl
@each_dtype
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_dgls(name, training, dtype):
    import dgl

    members = [dgl.graph(random_graph().edges(), num_nodes=NODES + more) for more in (0, 2)]
    graph = dgl.batch(members) if training else members[0]
    (ours, theirs), inputs = (
        twins(LAYERS[name][0], dtype),
        inputs_of(LAYERS[name][1], graph, "cpu", dtype),
    )
    more = {"get_attention": True} if name == "pooling" else {}
    assert_layers_alike(
        ours, theirs, lambda layer: layer.train(training)(graph, *inputs, **more), inputs
    )


@pytest.mark.dgl
@pytest.mark.parametrize("name", ["cfconv", "gine", "edgeconv", "nnconv sum"])
def test_a_layer_is_dgls_on_a_block(name):
    import dgl

    graph = dgl.to_block(dgl.in_subgraph(dgl.graph(random_graph().edges()), [3, 1, 4]), [3, 1, 4])
    inputs = inputs_of(LAYERS[name][1], graph, "cpu", torch.float64)
    ours, theirs = twins(LAYERS[name][0], torch.float64)
    assert_layers_alike(ours, theirs, lambda layer: layer(graph, *inputs), inputs)


@pytest.mark.dgl
def test_odd_moments_are_dgls():
    """Every node has many edges, because the root of a moment of zero is all rounding."""
    import dgl

    graph = dgl.graph((1 - torch.eye(6)).nonzero().unbind(1))
    names = ["moment5", "moment3"]
    ours, theirs = twins(lambda nn: nn.PNAConv(4, 3, names, ["identity"], 1), torch.float64)
    inputs = inputs_of("h", graph, "cpu", torch.float64)
    assert_layers_alike(ours, theirs, lambda layer: layer(graph, *inputs), inputs)


@each_dtype
def test_the_mesh_block_updates_edges_and_then_nodes(dtype, device):
    graph, block = random_graph(), nn.MeshGraphNetBlock(4, 3, [6, 5]).to(device, dtype)
    src, dst = graph.edges()
    h, old = leaves(device, dtype, (NODES, 4), (EDGES, 3))
    edges = old + block.edge_mlp(torch.cat([old, h[src], h[dst]], 1))
    nodes = h + block.node_mlp(torch.cat([h, reduced(graph, edges, "sum")], 1))
    assert_alike(block(graph, h, old), [nodes, edges], [h, old, *block.parameters()])
    weights = {name: tuple(own.shape) for name, own in block.edge_mlp.state_dict().items()}
    assert [weights[f"{i}.weight"] for i in (0, 2, 4, 5)] == [(6, 11), (5, 6), (3, 5), (3,)]


@pytest.mark.parametrize("name", ALL)
def test_single_precision_on_the_device_agrees_with_double_on_the_cpu(name, device):
    graph, (make, kinds) = fusegraph.batch([random_graph(), random_graph()]), ALL[name]
    exact = make(nn).double()
    layer = pickle.loads(pickle.dumps(exact)).to(device, torch.float32)
    inputs = inputs_of(kinds, graph, "cpu", torch.float64)
    got = listed(layer(graph, *(own.to(device, torch.float32) for own in inputs)))
    assert_alike([own.cpu().double() for own in got], listed(exact(graph, *inputs)), inputs, 2e-4)


@pytest.mark.parametrize("name", ALL)
def test_a_layer_runs_without_edges_and_under_autocast(name, device):
    make, kinds = ALL[name]
    for graph in (fusegraph.graph(([], []), num_nodes=3), random_graph()):
        inputs = inputs_of(kinds, graph, device, torch.float32)
        with torch.autocast(device.type, torch.bfloat16):
            outputs = listed(make(nn).to(device)(graph, *inputs))
        sum(own.sum() for own in outputs).backward()
        assert all(own.isfinite().all() for own in (*outputs, inputs[0].grad))


@pytest.mark.parametrize("name", [name for name in ALL if name[:4] not in ("gate", "mesh")])
def test_pytorch_is_given_no_row_for_each_edge(name, device):
    graph, (make, kinds), rows = random_graph(), ALL[name], []
    inputs = inputs_of(kinds, graph, device, torch.float32)

    def note(saved):
        if not any(saved is own for own in inputs):
            rows.extend(saved.shape[:1])
        return saved

    with torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        make(nn).to(device)(graph, *inputs)
    assert rows
    assert EDGES not in rows


def test_a_loop_leaves_egnns_coordinates_and_their_gradient_alone(device):
    graph, layer = fusegraph.graph(([0, 1], [0, 1])), nn.EGNNConv(4, 6, 3).to(device)
    h, x = inputs_of("hx", graph, device, torch.float32)
    features, moved = layer(graph, h, x)
    (features.sum() + moved.sum()).backward()
    assert torch.equal(moved, x)
    assert torch.equal(x.grad, torch.ones_like(x))


def test_edge_conv_keeps_a_cumulative_average(device):
    graph, layer = random_graph(), nn.EdgeConv(4, 3, batch_norm=True).to(device)
    layer.bn.momentum = None
    (src, dst), norm = graph.edges(), copy.deepcopy(layer.bn)
    for h in torch.randn(3, NODES, 4, device=device):
        rows = norm(layer.theta(h[dst] - h[src]) + layer.phi(h[dst]))
        assert error(layer(graph, h), reduced(graph, rows, "max")) < 1e-5
    assert all(error(*pair) < 1e-5 for pair in zip(layer.bn.buffers(), norm.buffers()))


def test_an_empty_member_pools_to_zero(device):
    graph = fusegraph.batch([small_graph(), fusegraph.graph(([], []), num_nodes=0), small_graph()])
    out = nn.GlobalAttentionPooling(Linear(2, 1)).to(device)(
        graph, torch.ones(12, 2, device=device)
    )
    assert error(out, torch.tensor([[1.0, 1], [0, 0], [1, 1]])) < 1e-6


def test_a_pickle_may_name_a_layer_by_its_public_module():
    assert pickle.loads(b"cfusegraph.nn\nGATConv\n.") is nn.GATConv


@pytest.mark.parametrize(
    "call, kind, cause",
    [
        (lambda g, h: nn.EGNNConv(4, 4, 4, 2)(g, h, h), ValueError, "edge_feat is needed"),
        (lambda g, h: nn.CFConv(4, 4, 4, 4)(g, h, h), ValueError, "each of the 8 edges"),
        (lambda g, h: nn.GINEConv()(g, h, None), TypeError, "not NoneType"),
        (lambda g, h: nn.PNAConv(4, 4, ["median"], SCALERS, 1), ValueError, "aggregators"),
        (lambda g, h: nn.PNAConv(4, 4, ["max"], [], 1), ValueError, "scalers"),
        (lambda g, h: nn.PNAConv(4, 4, ["max"], SCALERS, 0), ValueError, "delta"),
        (lambda g, h: nn.PNAConv(4, 4, ["max"], SCALERS, 1, 0, 3), ValueError, "3 towers"),
        (lambda g, h: nn.NNConv(4, 4, ReLU(), "min"), ValueError, "not 'min'"),
        (lambda g, h: nn.NNConv(4, 4, ReLU())(g, h, torch.ones(8, 3)), ValueError, "cannot become"),
        (
            lambda g, h: nn.NNConv(4, 1, torch.nn.Tanhshrink())(g, h, torch.ones(8, 4)),
            TypeError,
            "tanhshrink does not apply",
        ),
        (lambda g, h: nn.EdgeConv(4, 4, False, False)(g, h), ValueError, "no in-edge"),
        (
            lambda g, h: nn.EdgeConv(4, 4, True)(fusegraph.graph(([0], [5])), h),
            ValueError,
            "more than one edge",
        ),
        (
            lambda g, h: torch.nn.SyncBatchNorm.convert_sync_batchnorm(nn.EdgeConv(4, 4, True))(
                g, h
            ),
            TypeError,
            "not a SyncBatchNorm",
        ),
        (lambda g, h: nn.MeshGraphNetBlock(4, 4, 8), TypeError, "hidden widths"),
        (lambda g, h: nn.GlobalAttentionPooling(ReLU())(g, h), ValueError, "last axis of 1"),
    ],
)
def test_bad_arguments(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(small_graph(), torch.ones(6, 4))
