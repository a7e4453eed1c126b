"""PyTorch's tracers, graph capture and forward mode either give the right result or are refused."""

import pytest
import torch
from cases import error, small_graph
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from fusegraph import nn, ops
from fusegraph.ops import u, v

TRACERS = {
    "jit": lambda function, x: torch.jit.trace(function, x),
    "make_fx": lambda function, x: make_fx(function)(x),
}
if not hasattr(torch.jit, "trace"):
    del TRACERS["jit"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("grad", [False, True], ids=["plain", "requires-grad"])
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_are_refused(tracer, grad, device):
    graph, x = small_graph(), torch.ones(6, device=device, requires_grad=grad)
    for function in (lambda x: ops.copy_u_sum(graph, x), lambda x: x * graph.in_degrees().to(x)):
        with pytest.raises(RuntimeError, match="cannot record fusegraph"):
            TRACERS[tracer](function, x)
        assert function(x).tolist() == [2, 3, 1, 1, 1, 0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["vmap", "jvp", "grad"])
def test_function_transforms_are_refused(name, device):
    graph, x = small_graph(), torch.ones(6, 6, device=device)

    def function(x):
        return ops.copy_u_sum(graph, x).sum()

    with pytest.raises(RuntimeError, match=r"torch\.func|functorch|forward-mode"):
        if name == "jvp":
            torch.func.jvp(function, (x,), (x,))
        else:
            getattr(torch.func, name)(function)(x)


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_model_gives_the_eager_result(device):
    graph, layer = small_graph(), nn.GATConv(4, 3, 2, attn_drop=0.3).to(device)

    def model(x):
        h = layer(graph, x * 2).tanh()
        return ops.update_all(graph, u(h) * v(h), "sum") + ops.copy_u_max(graph, h)

    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager")
    for seed in range(3):
        x, results = torch.randn(6, 4, device=device, requires_grad=True), []
        for function in (compiled, model):
            torch.manual_seed(seed)
            out = function(x)
            results.append([out, *torch.autograd.grad(out.square().sum(), (x, layer.attn_l))])
        assert sum(map(error, *results)) < 1e-5


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("grad", [False, True], ids=["plain", "requires-grad"])
def test_a_tangent_is_refused_and_not_dropped(grad, mode, device):
    graph, x = small_graph(), torch.ones(6, device=device, requires_grad=grad)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        with mode(), pytest.raises(NotImplementedError, match="forward-mode"):
            ops.u_add_v(graph, x, dual)
        # The rest of a model may still use forward mode.
        tangent = forward_ad.unpack_dual(ops.copy_u_sum(graph, x) * dual).tangent
        assert tangent.tolist() == [2, 3, 1, 1, 1, 0]


def test_a_tangent_on_the_upstream_gradient_is_refused(device):
    x = torch.ones(6, device=device, requires_grad=True)
    with forward_ad.dual_level():
        upstream = forward_ad.make_dual(torch.ones_like(x), torch.ones_like(x))
        with pytest.raises(NotImplementedError, match="forward-mode"):
            torch.autograd.grad(ops.copy_u_sum(small_graph(), x), x, upstream)


def captured(step):
    """A CUDA graph of `step` and its results, after warming up on the stream of the capture."""
    stream, recording = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(recording, stream=stream):
        return recording, step()


@pytest.mark.cuda
def test_a_captured_step_follows_its_inputs():
    graph, x = small_graph(), torch.randn(6, 4, device="cuda")

    def step():
        own = x.detach().requires_grad_()
        out = ops.attend(graph, u(own).dot(v(own)), u(own))
        return out.detach(), torch.autograd.grad(out.square().sum(), own)[0]

    recording, results = captured(step)
    for _ in range(2):
        x.copy_(torch.randn(6, 4))
        recording.replay()
        assert sum(map(error, results, step())) < 1e-6


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:.*CUDA Graph is empty")
@pytest.mark.parametrize("door", ["expression", "layer"])
def test_dropout_is_refused_in_a_capture(door):
    graph, x = small_graph(), torch.randn(6, 4, device="cuda")
    layer = nn.GATConv(4, 3, 2, attn_drop=0.5).cuda()

    @torch.no_grad()
    def step():
        return layer(graph, x) if door == "layer" else ops.apply_edges(graph, u(x).dropout(0.5))

    with pytest.raises(RuntimeError, match="repeat one mask"):
        captured(step)
    assert any(not torch.equal(step(), step()) for _ in range(4))
