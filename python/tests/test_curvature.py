"""Second derivatives."""

import pytest
import torch
from cases import dense_blocks, error, plain_attend
from drawn import Drawn
from plain import EDGES, NODES, leaves, random_graph
from torch.autograd import grad, gradgradcheck

from fusegraph import nn, ops
from fusegraph.ops import e, shared, u, v


def plain(x, w):
    return (u(x) * v(x) + e(w)).tanh()


OPERATIONS = {
    **{
        how: lambda g, x, w, _, how=how: ops.update_all(g, plain(x, w), how)
        for how in ("sum", "mean", "max", "min")
    },
    "std": lambda g, x, w, _: ops.update_all(g, plain(x, w), "std")[: NODES - 2],
    "attend": lambda g, x, w, m: ops.attend(g, u(x).dot(v(x @ m)), plain(x, w)),
    "softmax": lambda g, x, w, _: ops.edge_softmax(g, plain(x, w)),
    "by source": lambda g, x, w, _: ops.edge_softmax(g, plain(x, w), norm_by="src"),
    "edges": lambda g, x, w, _: ops.apply_edges(g, plain(x, w)),
    "network": lambda g, x, w, m: ops.update_all(g, (plain(x, w) @ m + shared(m[0])).silu(), "sum"),
    "many": lambda g, x, w, _: (*ops.update_many(g, [(plain(x, w), "max"), (e(w).sin(), None)]),),
    "builtin": lambda g, x, w, _: ops.u_mul_e_sum(g, x, w),
    "linear": lambda g, x, *_: ops.copy_u_sum(g, x),
}  # fmt: skip


@pytest.mark.parametrize("name", OPERATIONS)
def test_gradgradcheck(name, device):
    graph, inputs = random_graph(), leaves(device, torch.float64, (NODES, 5), (EDGES, 1), (5, 5))
    assert gradgradcheck(lambda *own: OPERATIONS[name](graph, *own), inputs, fast_mode=True)


@pytest.mark.parametrize("seed", range(24))
def test_gradgradcheck_of_random_expressions(seed, device):
    case = Drawn(seed)
    inputs = [own.to(device).requires_grad_() for own in case.tensors]
    assert gradgradcheck(case.fused, inputs, fast_mode=True)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "DotGatConv"])
def test_gradgradcheck_of_layers(name, device):
    layer = getattr(nn, name)(4, 3, 2, allow_zero_in_degree=True).to(device, torch.float64)
    graph, inputs = random_graph(), leaves(device, torch.float64, (NODES, 4))
    assert gradgradcheck(lambda x: layer(graph, x), inputs, fast_mode=True)


def test_tiles_have_the_third_derivative_of_plain_pytorch(device):
    graph, (x,) = dense_blocks(["a"]), leaves(device, torch.float32, (60, 16))

    def third(out):
        for _ in range(3):
            (out,) = grad(out.square().sum(), x, create_graph=True)
        return out

    want = plain_attend(graph, lambda s, d: (x[s] * x[d]).sum(1, True) / 16, lambda s, _: x[s])
    assert error(third(ops.attend(graph, u(x).dot(v(x)) / 16, u(x))), third(want)) < 1e-4


def test_dropout_has_one_mask_in_every_derivative(device):
    graph, (x,) = random_graph(), leaves(device, torch.float64, (NODES, 4, 1))
    out = ops.update_all(graph, u(x).square().dropout(0.5), "sum")
    (slope,) = grad(out.sum(), x, create_graph=True)
    (curvature,) = grad(slope.sum(), x)
    assert error((curvature * x.square()).sum() / 2, out.sum()) < 1e-12


def test_a_gradient_may_be_changed_in_place(device):
    graph, (x,) = random_graph(), leaves(device, torch.float64, (NODES, 3))

    def curvature(change):
        (slope,) = grad(ops.update_all(graph, u(x).exp(), "sum").sum(), x, create_graph=True)
        return grad(change(slope).square().sum(), x)[0]

    assert error(curvature(lambda own: own.mul_(2)), curvature(lambda own: own * 2)) < 1e-12
