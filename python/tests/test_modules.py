"""PyTorch's modules and functions do to an expression what they do to a tensor."""

import pytest
import torch
from cases import error, small_graph
from plain import EDGES, NODES, assert_alike, each_dtype, leaves, random_graph, reduced
from torch import nn
from torch.nn import functional as F

from fusegraph import ops
from fusegraph._shapes import shape_of
from fusegraph.ops import e, u, v

MODULES = [
    "Linear(5, 3)",
    "Linear(5, 1, bias=False)",
    "LayerNorm(5, eps=0.1)",
    "LayerNorm(5, elementwise_affine=False)",
    "LayerNorm([2, 5])",
    "Identity()",
    "Dropout(0.5).eval()",
    "ReLU()",
    "ReLU(inplace=True)",
    "LeakyReLU(0.3)",
    "ELU()",
    "ELU(2.0)",
    "SiLU()",
    "GELU()",
    "GELU('tanh')",
    "Sigmoid()",
    "Tanh()",
    "Mish()",
    "SELU()",
    "CELU(0.5)",
    "Softsign()",
    "LogSigmoid()",
    "Hardtanh()",
    "ReLU6()",
    "Hardswish()",
    "PReLU()",
    "PReLU(2)",
    "Flatten()",
    "Softplus()",
    "Softplus(2, threshold=1)",
    "Softmax(-1)",
    "LogSoftmax(2)",
    "Sequential(Linear(5, 7), SiLU(), Linear(7, 4), LayerNorm(4), Softmax(-1))",
]
CALLS = [
    *(f"torch.{name}(a)" for name in ("abs", "cos", "exp", "neg", "relu", "sin", "square")),
    *(f"torch.{name}(a * a + 1)" for name in ("log", "log1p", "sqrt")),
    *(f"torch.{name}(a, b * b + 1)" for name in ("add", "sub", "mul", "div", "maximum", "minimum")),
    *(f"torch.{name}(a.relu(), 0) * b" for name in ("lt", "le", "gt", "ge", "eq", "ne")),
    *(f"torch.{name}(a, dim=-1)" for name in ("softmax", "log_softmax", "sum", "mean")),
    "torch.sum(a, 1, keepdim=True)",
    "torch.mean(a, -2)",
    "torch.cat([a, b], -1)",
    "torch.concat((a, b), dim=2)",
    "torch.where(a > 0, a, b)",
    "torch.clamp(a, max=0.5)",
    "torch.pow(2, a)",
    "torch.matmul(a, weight)",
    "a @ weight[:, 0]",
    "a.unsqueeze(2) @ b.unsqueeze(-1)",
    "a @ torch.reshape(b, (-1, 5, 2))",
    "a[:, :1] @ torch.transpose(b, 1, 2)",
    "weight[:3, :2] @ a",
    "(a * b).sum(-1)",
    "(a * b).sum((1, 2), keepdim=True)",
    "(a * b).mean(1)",
    "(a - b).norm(dim=-1)",
    "(a - b).norm(1, 1, True)",
    "(a * b).softmax(-1)",
    "(a * b)[:, 1]",
    "(a * b)[..., 1:4]",
    "(a * b)[:, -1, None, ::2]",
    "(a * b)[:, :, [3, 0]]",
    "(a * b).view(-1, 5, 2).flatten(1)",
    "(a * b).unsqueeze(1).squeeze()",
    "(a * b).chunk(2, -1)[1]",
    "(a * b).split([1, 1], 1)[0]",
    "torch.cat([a, b * a], 1)",
    "torch.stack([a, b * a], 1)",
    "torch.stack(torch.unbind(a * b, 1), -1)",
    "torch.einsum('ehd,dk,ehk->eh', a, weight, b[..., :3])",
    "torch.einsum('...d,...k->...dk', a, b)",
    "torch.einsum('ehd,ehd->e', a, b * a)",
    "torch.einsum('ehd,hdk->ehk', a * b, torch.stack([weight, weight * 2]))",
    "torch.var(a * b, -1)",
    "torch.std(a * b, dim=2, correction=0, keepdim=True)",
    "torch.add(a, b, alpha=2)",
    "torch.lerp(a, b, 0.3)",
    "torch.rsqrt(a * a + 1) * torch.sign(b) + torch.reciprocal(b * b + 1)",
    "torch.masked_fill(a, torch.logical_and(a > 0, b > 0), 2.0)",
    "torch.linalg.cross(a[..., :3], b[..., 2:])",
    "torch.nn.functional.normalize(a * b, dim=-1)",
    "torch.nn.functional.cosine_similarity(a, b, dim=2)",
    "torch.nn.functional.glu((a * b)[..., :4])",
    "torch.nn.functional.bilinear(a, b[..., :3], torch.stack([weight, -2 * weight]))",
]


@each_dtype
@pytest.mark.parametrize("source", MODULES)
def test_a_module_applies(source, dtype, device):
    graph, module = random_graph(), eval(source, dict(vars(nn))).to(device, dtype)
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    src, dst = graph.edges()
    (x,) = leaves(device, dtype, (NODES, 2, 5))
    value, rows = module(u(x) * v(x)), module(x[src] * x[dst])
    assert shape_of(value) == rows.shape[1:]
    got = [ops.apply_edges(graph, value), ops.update_all(graph, value, "sum")]
    # On a GPU, PyTorch's own has a constant in f32.
    loose = 5e-5 if source == "Hardswish()" and device.type == "cuda" else None
    assert_alike(got, [rows, reduced(graph, rows, "sum")], [x, *module.parameters()], loose)


@each_dtype
@pytest.mark.parametrize("source", CALLS)
def test_a_function_applies(source, dtype, device):
    graph = random_graph()
    x, w, weight = inputs = leaves(device, dtype, (NODES, 2, 5), (EDGES, 2, 5), (5, 3))
    value, rows = (
        eval(source, {"torch": torch, "a": a, "b": b, "weight": weight})
        for a, b in ((u(x), e(w)), (x[graph.edges()[0]], w))
    )
    assert_alike([ops.apply_edges(graph, value)], [rows], inputs)


def test_dropout_in_training_is_of_each_element(device):
    graph, x = small_graph(), torch.ones(6, 2, 200, device=device, requires_grad=True)
    value = nn.Dropout(0.25)(u(x))
    out = ops.apply_edges(graph, value)
    kept = (out != 0).float()
    assert error(out, kept / 0.75) < 1e-6
    assert ((kept.mean(-1) - 0.75).abs() < 0.15).all()
    assert len(kept.flatten(0, 1).unique(dim=0)) == 16
    rows = x[graph.edges()[0]] * out.detach()
    assert_alike([ops.update_all(graph, value, "sum")], [reduced(graph, rows, "sum")], [x])


@pytest.mark.parametrize(
    "apply, kind, cause",
    [
        (nn.Tanhshrink(), TypeError, "tanhshrink does not apply to an expression"),
        (torch.erf, TypeError, "torch.erf does not apply"),
        (nn.Dropout1d(), TypeError, "dropout1d does not apply"),
        (lambda a: torch.div(a, a, rounding_mode="floor"), TypeError, "torch.div .* 'round"),
        (lambda a: torch.mul(a, torch.ones(3)), TypeError, "torch.mul: .* wrap a tensor"),
        (lambda a: F.softmax(a, -1, dtype=torch.float64), TypeError, "no dtype"),
        (nn.Softmax(0), ValueError, "dim 0 is the edges"),
        (nn.Softmax(1), ValueError, "over the last axis"),
        (nn.Softmax(), ValueError, "dim=None"),
        (lambda a: torch.cat([a, a]), ValueError, "dim 0 is the edges"),
        (torch.sum, ValueError, "dim=None"),
        (nn.LayerNorm(4, elementwise_affine=False), ValueError, r"\[4\] does not fit"),
        (nn.Linear(4, 2), ValueError, "cannot be multiplied"),
        (lambda a: F.linear(a, torch.ones(3)), ValueError, r"\[out, width\]"),
        (lambda a: F.dropout(a, 1.5), ValueError, "between 0 and 1"),
    ],
)
def test_what_has_no_meaning_on_an_expression_is_refused(apply, kind, cause, device):
    apply = apply.to(device) if isinstance(apply, nn.Module) else apply
    with pytest.raises(kind, match=cause):
        ops.apply_edges(small_graph(), apply(u(torch.ones(6, 2, 3, device=device))))
