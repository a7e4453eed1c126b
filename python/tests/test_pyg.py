"""`fusegraph.pyg` against PyG's own layers, and those layers under `accelerate` too."""

import copy
import gc
import itertools
import pickle
import weakref

import pytest
import torch
from plain import assert_alike
from torch.nn import BatchNorm1d, Linear, ReLU, Sequential, Tanh, Tanhshrink

import fusegraph
from fusegraph import _native, pyg

pytestmark = pytest.mark.pyg
NODES, OTHERS, EDGES = 11, 7, 45


@pytest.fixture
def theirs():
    from torch_geometric import nn

    return nn


def edges(device, rows=NODES, columns=NODES):
    """Distinct pairs, so that no maximum ties. Some are loops, and the last node has none."""
    pairs = torch.cartesian_prod(torch.arange(rows - 1), torch.arange(columns - 1))
    return pairs[torch.randperm(len(pairs))[:EDGES]].t().contiguous().to(device)


def each(**options):
    return [dict(zip(options, own)) for own in itertools.product(*options.values())]


def mlp(inputs=6):
    return Sequential(Linear(inputs, 8), Tanh(), Linear(8, 4))


FLOW = {"flow": "target_to_source"}
PNA = {
    "aggregators": ["mean", "min", "max", "std", "sum", "var"],
    "scalers": ["identity", "amplification", "attenuation", "linear", "inverse_linear"],
    "deg": torch.tensor([1, 3, 4, 2]),
}
GAT = [
    *each(heads=[1, 3], concat=[True, False], add_self_loops=[True, False], edge_dim=[None, 5]),
    *each(edge_dim=[5], fill_value=[0.5, "add", "max", "mul", torch.arange(5.0)]),
    *each(residual=[True], concat=[True, False], bias=[False], negative_slope=[0.4], heads=[2]),
    *each(aggr=["mean", "max"], heads=[2]),
    FLOW | {"edge_dim": 5},
]
OPTIONS = {
    "GCNConv": [
        *each(improved=[False, True], add_self_loops=[None, False], weighted=[False, True]),
        *each(normalize=[False], weighted=[False, True], bias=[False]),
        *each(aggr=["mean", "max"], cached=[True]),
        FLOW | {"weighted": True},
    ],
    "SAGEConv": [
        *each(aggr=["mean", "max", "sum", "std", ["min", "var", "mean"], "softmax"]),
        *each(normalize=[True], root_weight=[True, False], project=[True, False], bias=[False]),
        {"aggr": ["mean", "max"], "aggr_kwargs": {"mode": "sum"}},
        {"aggr": "powermean", "aggr_kwargs": {"p": 1.0}},
        FLOW,
    ],
    "GINConv": [*each(eps=[0.0, 0.3], train_eps=[False, True]), {"aggr": "max"}, FLOW],
    "GINEConv": [*each(eps=[0.3], train_eps=[False, True], edge_dim=[None, 5]), FLOW],
    "GATConv": GAT,
    "GATv2Conv": [*GAT, {"share_weights": True, "heads": 2}],
    "TransformerConv": [
        *each(heads=[1, 3], concat=[True, False], beta=[True, False], edge_dim=[None, 5]),
        *each(bias=[False], root_weight=[True, False]),
        FLOW,
    ],
    "RGCNConv": [
        *each(aggr=["mean", "sum", "max"], num_bases=[None, 2]),
        *each(num_blocks=[2], root_weight=[False], bias=[False]),
        FLOW,
    ],
    "PNAConv": [
        *each(towers=[1, 2], divide_input=[False, True], edge_dim=[None, 5]),
        {"pre_layers": 2, "post_layers": 2, "act": "leaky_relu", "train_norm": True},
    ],
    "EdgeConv": [*each(aggr=["max", "mean", "add"]), FLOW],
}
CASES = [
    pytest.param(name, options, pair, id=f"{name}-{index}{'-pair' * pair}")
    for name, all_options in OPTIONS.items()
    for index, options in enumerate(all_options)
    for pair in (False, True)
    if not pair or not (name in ("GCNConv", "PNAConv") or "flow" in options)
]


def build(library, name, options, pair):
    options = {key: own for key, own in options.items() if key != "weighted"}
    if name.startswith(("GIN", "Edge")):
        return getattr(library, name)(mlp(12 if name == "EdgeConv" else 6), **options)
    more = {"PNAConv": PNA, "RGCNConv": {"num_relations": 3}}.get(name, {})
    return getattr(library, name)((6, 6) if pair else 6, 4, **more, **options)


def inputs_for(name, options, pair, device):
    def leaf(*shape):
        return torch.randn(shape).to(device).requires_grad_()

    x = (leaf(NODES, 6), leaf(OTHERS, 6)) if pair else leaf(NODES, 6)
    more = []
    if options.get("edge_dim") or name == "GINEConv":
        more = [leaf(EDGES, options.get("edge_dim") or 6)]
    elif options.get("weighted"):
        more = [(torch.rand(EDGES) + 0.5).to(device).requires_grad_()]
    elif name == "RGCNConv":
        more = [torch.randint(3, (EDGES,)).to(device)]
    leaves = [own for own in (*(x if pair else [x]), *more) if own.requires_grad]
    return (x, edges(device, NODES, OTHERS if pair else NODES), *more), leaves


def share_parameters(ours, reference):
    """Loads the weights strictly, and then takes the very tensors, to compare their gradients."""
    ours.load_state_dict(reference.state_dict(), strict=True)
    assert list(dict(ours.named_parameters())) == list(dict(reference.named_parameters()))
    for name, parameter in reference.named_parameters():
        path, _, last = name.rpartition(".")
        setattr(ours.get_submodule(path), last, parameter)


@pytest.mark.parametrize("name, options, pair", CASES)
def test_a_layer_is_pygs(name, options, pair, theirs, device):
    reference, ours = (build(own, name, options, pair).to(device) for own in (theirs, pyg))
    for parameter in reference.parameters():
        parameter.data.add_(torch.rand_like(parameter) * 0.1)
    share_parameters(ours, reference)
    given, leaves = inputs_for(name, options, pair, device)
    want, leaves = reference(*given), [*leaves, *reference.parameters()]
    assert_alike([ours(*given)], [want], leaves, 1e-5)
    report = fusegraph.accelerate(reference)
    assert_alike([reference(*given)], [want], leaves, 1e-5)
    assert [entry.fused for entry in report] == [True]


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_attention_weights(name, theirs, device):
    reference, ours = (getattr(own, name)(6, 4, 3).to(device) for own in (theirs, pyg))
    share_parameters(ours, reference)
    given, leaves = inputs_for(name, {}, False, device)
    want, (want_edges, want_weights) = reference(*given, return_attention_weights=True)
    fusegraph.accelerate(reference)
    for layer in (ours, reference):
        out, (ends, weights) = layer(*given, return_attention_weights=True)
        assert torch.equal(ends, want_edges)
        assert_alike([out, weights], [want, want_weights], leaves, 1e-5)


@pytest.mark.parametrize("name", ["GATConv", "SAGEConv", "GINConv"])
def test_a_pair_without_destinations_takes_their_number_from_size(name, theirs, device):
    reference, ours = (build(own, name, {}, True).to(device) for own in (theirs, pyg))
    share_parameters(ours, reference)
    ((x, _), ends), _ = inputs_for(name, {}, True, device)
    got, want = (layer((x, None), ends, size=(NODES, OTHERS)) for layer in (ours, reference))
    assert_alike([got], [want], [x], 1e-5)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GINConv", "EdgeConv"])
def test_features_of_several_samples(name, theirs, device):
    reference, ours = (build(own, name, {}, False).to(device) for own in (theirs, pyg))
    share_parameters(ours, reference)
    x, ends = torch.randn(3, NODES, 6, device=device, requires_grad=True), edges(device)
    assert_alike([ours(x, ends)], [reference(x, ends)], [x], 1e-5)


@pytest.mark.parametrize("x", [None, torch.tensor([3, 0, 5] * 4)[:NODES]], ids=["none", "ids"])
def test_rgcn_without_features(x, theirs, device):
    width = NODES if x is None else 6
    reference, ours = (own.RGCNConv(width, 4, 3, num_bases=2).to(device) for own in (theirs, pyg))
    share_parameters(ours, reference)
    given = (x if x is None else x.to(device), edges(device), torch.randint(3, (EDGES,)).to(device))
    assert_alike([ours(*given)], [reference(*given)], list(ours.parameters()), 1e-5)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv"])
def test_a_width_of_minus_one_is_found_on_first_use(name, theirs, device):
    x, ends = torch.randn(NODES, 6, device=device), edges(device)
    reference = getattr(theirs, name)(6, 4).to(device)
    called, loaded = (getattr(pyg, name)(-1, 4).to(device) for _ in "ab")
    assert called(x, ends).isfinite().all()
    for layer in (called, loaded):
        layer.load_state_dict(reference.state_dict())
        torch.testing.assert_close(layer(x, ends), reference(x, ends))


@pytest.mark.parametrize("name", OPTIONS)
def test_weights_are_drawn_as_pygs(name, theirs):
    def spreads(library):
        layer = build(library, name, {}, False)
        draws = []
        for _ in range(150):
            layer.reset_parameters()
            draws.append([own.detach().abs().max() for own in layer.parameters()])
        return torch.tensor(draws).amax(0)

    torch.testing.assert_close(spreads(pyg), spreads(theirs), rtol=0.05, atol=0)


def test_batch_norm_within_an_edge_network_is_fused(theirs, device):
    def network():
        return Sequential(Linear(12, 8), BatchNorm1d(8), ReLU(), Linear(8, 4))

    reference, ours = (own.EdgeConv(network(), "mean").to(device) for own in (theirs, pyg))
    share_parameters(ours, reference)
    given, leaves = inputs_for("EdgeConv", {}, False, device)
    for mode in (True, False):
        got, want = (layer.train(mode)(*given) for layer in (ours, reference))
        assert_alike([got], [want], [*leaves, *ours.parameters()], 1e-5)
        torch.testing.assert_close(ours.state_dict(), reference.state_dict())


def test_a_network_that_cannot_be_fused_says_so_once(theirs, device):
    reference, ours = (
        own.EdgeConv(Sequential(Linear(12, 4), Tanhshrink())).to(device) for own in (theirs, pyg)
    )
    share_parameters(ours, reference)
    given, leaves = inputs_for("EdgeConv", {}, False, device)
    with pytest.warns(fusegraph.UnfusedWarning, match="tanhshrink"):
        ours(*given)
    assert_alike([ours(*given)], [reference(*given)], leaves, 1e-5)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_layers_share_a_graph_until_its_edges_change(mode, theirs, device, monkeypatch):
    built, structure = [], _native.Structure
    monkeypatch.setattr(_native, "Structure", lambda *args: built.append(1) or structure(*args))
    layers = [pyg.SAGEConv(6, 6), pyg.GINConv(Linear(6, 6)), pyg.TransformerConv(6, 6)]
    reference = theirs.SAGEConv(6, 6).to(device)
    layers[0].load_state_dict(reference.state_dict())
    layers = [layer.to(device) for layer in layers]
    with mode():
        x, ends = torch.randn(NODES, 6, device=device), edges(device)
        for layer in layers * 2:
            layer(x, ends)
        assert len(built) == 1
        ends[1, :9] = NODES - 1
        torch.testing.assert_close(layers[0](x, ends), reference(x, ends))
        assert len(built) == 2
    alive = weakref.ref(ends)
    del ends
    gc.collect()
    assert alive() is None


def test_a_cached_layer_is_copied_and_pickled(device):
    layer = pyg.GCNConv(6, 4, cached=True).to(device)
    x, ends = torch.randn(NODES, 6, device=device), edges(device)
    want = layer(x, ends)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        torch.testing.assert_close(twin(x, ends[:, :3]), want)


@pytest.mark.parametrize(
    "call, kind, cause",
    [
        (lambda x, ends: pyg.GCNConv(6, 4)((x, x), ends), TypeError, "one tensor"),
        (lambda x, ends: pyg.GCNConv(6, 4)(x, ends.t()), ValueError, r"\[2, edges\]"),
        (lambda x, ends: pyg.GCNConv(6, 4)(x, ends.float()), TypeError, "integers"),
        (lambda x, ends: pyg.SAGEConv(6, 4)(x, x.to_sparse()), TypeError, "dense tensor"),
        (lambda x, ends: pyg.SAGEConv(6, 4)(x[:3], ends), ValueError, "3"),
        (lambda x, ends: pyg.SAGEConv(6, 4)(x, ends, (3, 3)), ValueError, "size is"),
        (lambda x, ends: pyg.SAGEConv(6, 4, flow="up"), ValueError, "flow"),
        (lambda x, ends: pyg.GINEConv(mlp())(x, ends), ValueError, "edge_attr"),
        (lambda x, ends: pyg.RGCNConv(6, 4, 2)(x, ends, ends[0]), ValueError, "not among the 2"),
    ],
)
def test_bad_arguments(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call(torch.randn(NODES, 6), edges("cpu"))
