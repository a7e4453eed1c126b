"""Gradients against finite differences, and the conventions of PyTorch's autograd."""

import gc

import pytest
import torch
from cases import dense_blocks, error, plain_attend, small_graph
from torch.autograd import gradcheck
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import fusegraph
from fusegraph import nn, ops
from fusegraph.ops import concat, e, shared, u, v


def leaf(*shape, device, dtype=torch.float64):
    return torch.randn(shape, device=device, dtype=dtype).requires_grad_()


def attention(graph, x):
    return ops.attend(graph, u(x).dot(v(x)) * 0.1, u(x))


BUILTINS = [
    name for name in dir(ops) if name.split("_")[0] in ("copy", "u", "v", "e") and "_" in name
]


@pytest.mark.parametrize("name", BUILTINS)
def test_gradcheck_builtin(name, device):
    graph = small_graph()
    sides = [side for side in name.split("_") if side in ("u", "v", "e")]
    sizes = [(8 if side == "e" else 6, 2) for side in sides]
    inputs = [
        (torch.rand(s, device=device, dtype=torch.float64) + 1).requires_grad_() for s in sizes
    ]
    assert gradcheck(lambda *xs: getattr(ops, name)(graph, *xs), inputs)


@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_gradcheck_edge_softmax(norm_by, device):
    graph = small_graph()
    assert gradcheck(
        lambda x: ops.edge_softmax(graph, x, norm_by=norm_by), leaf(8, 2, device=device)
    )


# Each score as an expression, and from the rows of both ends in PyTorch.
SCORES = {
    "gatv2": (
        lambda x, y, w: (u(x) + v(y)).leaky_relu(0.2).dot(shared(w[:, 0])),
        lambda x, y, w: F.leaky_relu(x + y, 0.2) @ w[:, :1],
    ),
    "distance": (
        lambda x, y, w: -(1 + (u(x) - v(y)).square().sum()).sqrt() / 2,
        lambda x, y, w: -(1 + (x - y).square().sum(-1, keepdim=True)).sqrt() / 2,
    ),
    "product-on-edges": (
        lambda x, y, w: (u(x) * v(y)).matmul(w).tanh().sum(),
        lambda x, y, w: ((x * y) @ w).tanh().sum(-1, keepdim=True),
    ),
    "concat": (
        lambda x, y, w: concat([u(x), v(y)]).reshape(6).matmul(w.repeat(2, 1)).elu().sum(),
        lambda x, y, w: F.elu(torch.cat([x, y], -1) @ w.repeat(2, 1)).sum(-1, keepdim=True),
    ),
    "elementwise": (
        lambda x, y, w: (2 / (u(x).exp() + v(y).abs()) * (2 - u(x).relu().sigmoid()).log()).sum(),
        lambda x, y, w: (2 / (x.exp() + y.abs()) * (2 - x.relu().sigmoid()).log()).sum(-1, True),
    ),
}


@pytest.mark.parametrize("name", SCORES)
def test_attend_with_a_user_expression(name, device):
    graph, (fused, plain) = small_graph(), SCORES[name]
    x, y, w = leaf(6, 3, device=device), leaf(6, 3, device=device), leaf(3, 2, device=device)
    want = plain_attend(graph, lambda s, d: plain(x[s], y[d], w), lambda s, d: x[s])
    assert error(ops.attend(graph, fused(x, y, w), u(x)), want) < 1e-12
    assert gradcheck(lambda x, y, w: ops.attend(graph, fused(x, y, w), u(x)), (x, y, w))


def test_a_mask_leaves_edges_out(device):
    graph, x = small_graph(), leaf(6, 3, device=device)
    keep = torch.tensor([1, 0, 1, 1, 1, 0, 1, 1], dtype=torch.bool, device=device)
    kept = fusegraph.graph([ids[keep.cpu()] for ids in graph.edges()], num_nodes=6)

    def masked(x):
        return ops.attend(graph, (u(x).dot(v(x)) * 0.1).mask(e(keep)), u(x))

    assert error(masked(x), attention(kept, x)) < 1e-12
    assert gradcheck(masked, x)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "DotGatConv", "BiaffineAttention"])
def test_gradcheck_layer(name, device):
    graph = small_graph()
    drops = {"attn_drop": 0.3, "residual": True} if "GAT" in name else {}
    sizes = (3,) if name == "BiaffineAttention" else (3, 2, 2)
    layer = getattr(nn, name)(*sizes, **drops).to(device, torch.float64)
    names, parameters = zip(*layer.named_parameters())

    def call(x, *values):
        torch.default_generator.manual_seed(1)
        return torch.func.functional_call(layer, dict(zip(names, values)), (graph, x))

    assert gradcheck(call, (leaf(6, 3, device=device), *parameters))


def test_tiles_of_several_relations_with_an_unused_output(device):
    graph, x = dense_blocks(), leaf(60, 32, device=device, dtype=torch.float32)
    got = ops.attend_each(graph, u(x).dot(v(x)) * 0.1, u(x))[1]
    want = plain_attend(
        graph["b"], lambda s, d: (x[s] * x[d]).sum(-1, True) * 0.1, lambda s, d: x[s]
    )
    assert error(got, want) < 1e-5
    assert error(*[torch.autograd.grad(out.square().sum(), x)[0] for out in (got, want)]) < 1e-5


def test_attention_dropout_follows_the_seed_and_the_mode(device):
    graph, x = dense_blocks(["a"]), leaf(60, 4, device=device)
    layer = nn.GATConv(4, 3, 2, attn_drop=0.25).to(device, torch.float64)
    torch.manual_seed(1)
    first, second = layer(graph, x), layer(graph, x)
    torch.manual_seed(1)
    again, weights = layer(graph, x, get_attention=True)
    assert error(again, first) < 1e-12 and error(second, first) > 1e-2
    assert 0.2 < (weights == 0).double().mean() < 0.3
    assert (layer.eval()(graph, x, get_attention=True)[1] > 0).all()


def test_backward_runs_twice_only_if_the_graph_is_retained(device):
    x = leaf(6, 3, device=device)
    loss = attention(small_graph(), x).sum()
    first = torch.autograd.grad(loss, x, retain_graph=True)[0]
    assert torch.equal(torch.autograd.grad(loss, x)[0], first)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("which", [0, 1], ids=["input", "output"])
def test_a_saved_tensor_changed_in_place_raises(which, device):
    x = leaf(6, 3, device=device) * 1
    out = attention(small_graph(), x)
    (x, out)[which].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_sum_and_a_layer_allow_an_activation_in_place(device):
    graph, x = small_graph(), leaf(6, 3, device=device)
    layer = nn.GATv2Conv(3, 2, 2, activation=torch.nn.ReLU(inplace=True)).to(device, torch.float64)
    assert gradcheck(lambda x: (ops.copy_u_sum(graph, x).tanh_(), layer(graph, x)), x)


def test_equal_gradients_do_not_share_memory(device):
    graph, x, y = small_graph(), leaf(6, 3, device=device), leaf(6, 3, device=device)
    for _ in range(2):
        ops.update_all(graph, u(x) + u(y), "sum").sum().backward()
    want = 2 * graph.out_degrees().double()[:, None].expand(6, 3)
    assert torch.equal(x.grad.cpu(), want) and torch.equal(y.grad.cpu(), want)


@pytest.mark.parametrize("backward", [False, True], ids=["dropped", "after-backward"])
def test_activations_are_freed_without_the_collector(backward, device):
    graph = small_graph()
    gc.disable()
    try:
        hidden = leaf(6, 3, device=device) * 2
        out = attention(graph, hidden)
        watched = [StorageWeakRef(tensor.untyped_storage()) for tensor in (hidden, out)]
        loss = out.sum()
        del hidden, out
        assert not any(storage.expired() for storage in watched)
        if backward:
            loss.backward()
        else:
            del loss
        assert all(storage.expired() for storage in watched)
    finally:
        gc.enable()


def test_backward_does_not_run_forward_again(device, monkeypatch):
    x = leaf(6, 3, device=device)
    loss = attention(small_graph(), x).sum()
    monkeypatch.delattr("fusegraph._native.run")
    gc.collect()
    assert torch.autograd.grad(loss, x)[0].any()


def test_checkpoints_and_saved_tensor_hooks_give_the_same_gradient(device):
    graph, x = small_graph(), leaf(6, 3, device=device)

    def block(x):
        return ops.attend(graph, u(x).dot(v(x)), u(x).dropout(0.3)).square().sum()

    def copying(x):
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
            return block(x)

    gradients = []
    for call in (block, copying, lambda x: checkpoint(block, x, use_reentrant=False)):
        torch.manual_seed(1)
        gradients.append(torch.autograd.grad(call(x), x)[0])
    assert gradients[0].any() and all(torch.equal(own, gradients[0]) for own in gradients)
