"""The layers' and builtins' programs are made once, and still follow every setting."""

import pytest
import torch
from cases import error, plain_attend, small_graph
from torch.nn import functional as F

from fusegraph import nn, ops


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "DotGatConv", "BiaffineAttention"])
def test_a_second_call_makes_no_program_even_on_a_new_graph(name, device, monkeypatch):
    layer = getattr(nn, name)(*((4,) if name == "BiaffineAttention" else (4, 3, 2))).to(device)
    x = torch.randn(6, 4, device=device)
    want = ops.copy_u_sum(small_graph(), layer(small_graph(), x))
    monkeypatch.delattr("fusegraph._native.Program")
    assert torch.equal(ops.copy_u_sum(small_graph(), layer(small_graph(), x)), want)


def test_a_layer_follows_settings_that_change_between_calls(device):
    graph, layer = small_graph(), nn.GATConv(4, 3, 2, bias=False).to(device, torch.float64)
    x, y = torch.randn(2, 6, 4, device=device, dtype=torch.float64)

    def plain(src, dst, slope):
        keys, queries = layer.fc(src).view(6, 2, 3), layer.fc(dst).view(6, 2, 3)
        left, right = (keys * layer.attn_l).sum(-1, True), (queries * layer.attn_r).sum(-1, True)
        return plain_attend(
            graph, lambda s, d: F.leaky_relu(left[s] + right[d], slope), lambda s, _: keys[s]
        )

    for slope in (0.2, 0.7):
        layer.leaky_relu.negative_slope = slope
        assert error(layer(graph, x), plain(x, x, slope)) < 1e-12
        assert error(layer(graph, (x, y)), plain(x, y, slope)) < 1e-12
    halves = torch.full((8,), 0.5, device=device, dtype=torch.float64)
    assert error(layer(graph, x, halves), plain(x, x, 0.7) / 2) < 1e-12
    for drop in (layer.attn_drop, layer.feat_drop):
        drop.p = 1.0
        assert not layer.train()(graph, x).any()
        assert error(layer.eval()(graph, x), plain(x, x, 0.7)) < 1e-12
        drop.p = 0.0
    layer.feat_drop.register_forward_hook(lambda _, __, out: out * 2)
    assert error(layer(graph, x), plain(2 * x, 2 * x, 0.7)) < 1e-12


def test_a_builtin_takes_one_tensor_twice_or_two(device):
    graph = small_graph()
    src, dst = graph.edges()
    x, y = (torch.randn(6, 2, device=device, requires_grad=True) for _ in "xy")
    for other in (x, y, x):
        got, want = ops.u_mul_v(graph, x, other), x[src] * other[dst]
        assert error(got, want) < 1e-6
        assert error(*(torch.autograd.grad(out.sum(), x)[0] for out in (got, want))) < 1e-6


def test_each_dropout_of_an_expression_has_its_own_mask(device):
    graph, x = small_graph(), torch.ones(6, 64, 1, device=device)
    first, second = ops.u(x).dropout(0.5), ops.u(x).dropout(0.5)
    apart = [ops.apply_edges(graph, own) for own in (first, second)]
    assert not torch.equal(*apart)
    assert torch.equal(ops.apply_edges(graph, second - first * 4), apart[1] - apart[0] * 4)
