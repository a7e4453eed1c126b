"""The 16-bit types, autocast and TF32."""

import pytest
import torch
from cases import cases, dense_blocks, error, named_graph, small_graph, stored
from drawn import Drawn, plain_reduce, plain_softmax
from torch.nn import functional as F

import fusegraph
from fusegraph import nn, ops
from fusegraph.ops import u, v

each_half = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])


def results(function, tensors, device, dtype, rounded):
    """The output and the gradients, from inputs and an upstream gradient that fit `rounded`."""
    inputs = [own.to(rounded).to(device, dtype).requires_grad_() for own in tensors]
    out = function(*inputs)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    found = torch.autograd.grad(out, inputs, upstream.to(rounded).to(out), allow_unused=True)
    return [out, *(torch.zeros_like(x) if own is None else own for x, own in zip(inputs, found))]


def assert_as_exact_as_pytorch(fused, plain, tensors, device, dtype):
    """Half a unit of the last place is allowed too, which a few numbers can be off by chance."""
    exact = results(plain, tensors, "cpu", torch.float64, dtype)
    ours, theirs = (results(own, tensors, device, dtype, dtype) for own in (fused, plain))
    for index, (want, got, rival) in enumerate(zip(exact, ours, theirs, strict=True)):
        assert got.dtype == dtype
        # What the type cannot hold overflows in both.
        kept = rival.isfinite().cpu() & want.to(dtype).isfinite()
        want, got, rival = (own.cpu()[kept] for own in (want, got, rival))
        limit = max(2 * error(rival, want), torch.finfo(dtype).eps / 2)
        assert error(got, want) <= limit, f"number {index} of the output and the gradients"


def on_edges(graph, side, rows, rank):
    src, dst = graph.edges(device=rows.device)
    rows = {"u": lambda: rows[src], "v": lambda: rows[dst], "e": lambda: rows}[side]()
    return rows.reshape(len(rows), *[1] * (rank - rows.dim()), *rows.shape[1:])


@each_half
@pytest.mark.parametrize("case", cases("gspmm") + cases("gsddmm"))
def test_builtins_are_as_exact_as_pytorch(case, device, dtype):
    graph, message = named_graph(case["graph"]), case["args"]["message"].split("_")
    how, sides = case["args"].get("reduce"), [own for own in message if own in case["inputs"]]
    tensors = [stored(case["family"], case["inputs"][side]) for side in sides]
    method = {"copy": None, "div": "__truediv__", "dot": "dot"}.get(
        name := message[len(sides) - 1], f"__{name}__"
    )

    def fused(*inputs):
        parts = [getattr(ops, side)(own) for side, own in zip(sides, inputs)]
        value = getattr(parts[0], method)(parts[1]) if method else parts[0]
        return ops.update_all(graph, value, how) if how else ops.apply_edges(graph, value)

    def plain(*inputs):
        rank = max(own.dim() for own in inputs) + (name == "dot" and inputs[0].dim() == 1)
        parts = [on_edges(graph, side, own, rank) for side, own in zip(sides, inputs)]
        if name == "dot":
            value = (parts[0] * parts[1]).sum(-1, True)
        else:
            value = getattr(parts[0], method)(parts[1]) if method else parts[0]
        dst = graph.edges(device=value.device)[1]
        return plain_reduce(value, dst, graph.num_dst_nodes(), how) if how else value

    if how in ("max", "min"):
        # PyTorch shares a gradient among ties, and we give it to the first, so only values compare.
        inputs = [own.to(device, dtype) for own in tensors]
        assert (
            error(fused(*inputs), plain(*[own.double() for own in inputs]))
            <= torch.finfo(dtype).eps / 2
        )
    else:
        assert_as_exact_as_pytorch(fused, plain, tensors, device, dtype)


@each_half
@pytest.mark.parametrize("case", cases("edge_softmax"))
def test_softmax_is_as_exact_as_pytorch(case, device, dtype):
    graph, by = named_graph(case["graph"]), case["args"]["norm_by"]

    def plain(logits):
        return plain_softmax(
            logits, graph.edges(device=logits.device)[by == "dst"], graph.num_nodes()
        )

    logits = stored(case["family"], case["inputs"]["logits"])
    assert_as_exact_as_pytorch(
        lambda own: ops.edge_softmax(graph, own, norm_by=by), plain, [logits], device, dtype
    )


@each_half
@pytest.mark.parametrize("seed", range(36))
def test_random_expressions_are_as_exact_as_pytorch(seed, device, dtype):
    case = Drawn(seed)
    assert_as_exact_as_pytorch(case.fused, case.plain, case.tensors, device, dtype)


@each_half
@pytest.mark.parametrize("name", ["tiles", "gat"])
def test_attention_is_as_exact_as_pytorch(name, device, dtype):
    graph = dense_blocks(["a"])

    def score(keys, queries, total):
        if name == "tiles":
            return total(keys * queries) / 6
        return F.leaky_relu(total(keys) + total(queries * 0.5), 0.2) / 6

    def plain(x, y):
        src, dst = graph.edges(device=x.device)
        weights = plain_softmax(score(x[src], y[dst], lambda own: own.sum(-1, True)), dst, 60)
        return plain_reduce(weights * x[src], dst, 60, "sum")

    def fused(x, y):
        return ops.attend(graph, score(u(x), v(y), lambda own: own.sum()), u(x))

    assert_as_exact_as_pytorch(fused, plain, list(torch.randn(2, 60, 2, 32)), device, dtype)


def test_autocast_sets_the_type_but_rounds_no_position(device):
    graph, dtype = fusegraph.graph(([0], [1])), torch.bfloat16
    pos = torch.tensor([[1000.25], [1000.0]], device=device, requires_grad=True)
    with torch.autocast(device.type, dtype):
        gap = ops.u_sub_v(graph, pos, pos)
        assert ops.u_add_v(graph, pos.half(), pos.bfloat16()).dtype == dtype
        assert ops.copy_u_sum(graph, pos.double()).dtype == torch.float64
        with torch.autocast(device.type, enabled=False):
            assert ops.copy_u_sum(graph, pos).dtype == torch.float32
    gap.sum().backward()
    assert (gap.dtype, gap.item(), pos.grad.dtype) == (dtype, 0.25, torch.float32)


def test_a_layer_under_autocast_trains_its_f32_weights(device):
    graph, x = small_graph(), torch.randn(6, 8, device=device)
    layer = nn.GATConv(8, 4, 2, allow_zero_in_degree=True).to(device)
    with torch.autocast(device.type, torch.bfloat16):
        out = layer(graph, x)
    out.sum().backward()
    assert out.dtype == torch.bfloat16 and 0 < error(out, layer(graph, x)) < 0.05
    assert all(own.grad.dtype == torch.float32 and own.grad.any() for own in layer.parameters())


@pytest.mark.cuda
def test_products_follow_the_tf32_setting(device, monkeypatch):
    x, weight = torch.randn(6, 64, device=device), torch.randn(64, 64, device=device) / 8
    want = ops.apply_edges(small_graph(), (u(x.double()) * v(x.double())).matmul(weight.double()))
    for allowed, low, high in [(True, 2e-5, 2e-3), (False, 0, 1e-5)]:
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", allowed)
        assert (
            low < error(ops.apply_edges(small_graph(), (u(x) * v(x)).matmul(weight)), want) < high
        )
