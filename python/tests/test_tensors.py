"""How tensors cross: layouts, types, devices, streams, threads and memory."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cases import dense_blocks, error, small_graph
from torch.overrides import TorchFunctionMode

import fusegraph
from fusegraph import nn, ops
from fusegraph.ops import e, u, v


def step(graph, x):
    x = x.detach().requires_grad_()
    out = ops.attend(graph, u(x).dot(v(x)) * 0.1, u(x))
    return torch.stack([out.detach(), torch.autograd.grad(out, x, x.detach())[0]])


def random_graph(nodes, edges):
    return fusegraph.from_edge_index(torch.randint(nodes, (2, edges)), nodes)


LAYOUTS = {
    "transposed": lambda flat: flat[: 60 * 32].view(32, 60).T,
    "strided": lambda flat: flat[: 120 * 64].view(120, 64)[::2, 1::2],
    "expanded": lambda flat: flat[:32].expand(60, 32),
    "unaligned": lambda flat: flat[1 : 1 + 60 * 32].view(60, 32),
}


@pytest.mark.parametrize("tiles", [False, True], ids=["gather", "tiles"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_result_of_a_dense_copy(layout, tiles, device):
    graph = dense_blocks(["a"]) if tiles else random_graph(60, 200)
    flat = torch.randn(120 * 64, device=device)
    x, before = LAYOUTS[layout](flat), flat.clone()
    assert error(step(graph, x), step(graph, x.contiguous().clone())) < 1e-5
    assert torch.equal(flat, before)


def test_empty_tensors(device):
    nothing = fusegraph.graph(([], []), num_nodes=0)
    assert step(nothing, torch.ones(0, 4, device=device)).shape == (2, 0, 4)
    assert ops.copy_u_sum(small_graph(), torch.ones(6, 0, device=device)).shape == (6, 0)


def test_a_call_allocates_its_output_from_pytorch_and_copies_no_input(device, monkeypatch):
    graph, x = random_graph(500, 2000), torch.randn(500, 64, device=device)
    blocks, storage = [], torch.UntypedStorage

    def allocate(size, device):
        blocks.append(storage(size, device=device))
        return blocks[-1]

    with monkeypatch.context() as patch:
        patch.setattr("fusegraph._bridge._contexts", {})
        patch.setattr("fusegraph._bridge.partial", lambda _, device: lambda n: allocate(n, device))
        out = ops.copy_u_sum(graph, x)
    large = [block.data_ptr() for block in blocks if block.nbytes() >= x.nbytes]
    assert large == [out.data_ptr()] and out.device == x.device


def test_an_impossible_size_is_pytorchs_error(device):
    graph, x = small_graph(), torch.ones(1, 1, device=device)
    with pytest.raises(RuntimeError, match="allocate"):
        ops.copy_u(graph, x.expand(6, 1 << 45))
    assert ops.copy_u(graph, x.expand(6, 1)).sum() == 8


MISTAKES = {
    "list": (TypeError, "not list", lambda g, x: ops.copy_u_sum(g, [1.0])),
    "integers": (TypeError, "i64", lambda g, x: ops.copy_u_sum(g, x.long())),
    "halves": (TypeError, "bf16", lambda g, x: ops.u_add_v(g, x.half(), x.bfloat16())),
    "complex": (TypeError, "complex64", lambda g, x: ops.copy_u_sum(g, x.cfloat())),
    "sparse": (TypeError, "sparse", lambda g, x: ops.copy_u_sum(g, x.to_sparse())),
    "two types": (TypeError, "f64", lambda g, x: ops.u_add_v(g, x, x.double())),
    "meta": (ValueError, "meta", lambda g, x: ops.copy_u_sum(g, x.to("meta"))),
    "two devices": (ValueError, "another on meta", lambda g, x: ops.u_add_v(g, x, x.to("meta"))),
    "rows": (ValueError, "5", lambda g, x: ops.copy_u_sum(g, x[:5])),
    "edge rows": (ValueError, "8", lambda g, x: ops.edge_softmax(g, x)),
    "widths": (ValueError, r"\[3\]", lambda g, x: ops.u_add_v(g, x, x[:, :3])),
    "no rows": (ValueError, "rows", lambda g, x: ops.copy_u_sum(g, x[0, 0])),
    "bare tensor": (TypeError, "wrap a tensor", lambda g, x: ops.attend(g, x, u(x))),
    "no tensor": (ValueError, "no tensor", lambda g, x: ops.attend(g, 1.0, 1.0)),
    "graph": (TypeError, "not Tensor", lambda g, x: ops.copy_u_sum(x, x)),
    "reducer": (ValueError, "prod", lambda g, x: ops.update_all(g, u(x), "prod")),
    "norm_by": (ValueError, "both", lambda g, x: ops.edge_softmax(g, e(x), norm_by="both")),
    "dropout": (ValueError, "1.5", lambda g, x: ops.apply_edges(g, u(x).dropout(1.5))),
    "relations": (ValueError, "name one", lambda g, x: ops.copy_u_sum(dense_blocks(), x)),
    "biaffine": (ValueError, r"\[6, 4\]", lambda g, x: nn.BiaffineAttention(3).to(x)(g, x)),
    "feat": (TypeError, "not dict", lambda g, x: nn.GATConv(4, 2, 2)(g, {"h": x})),
    "in-edges": (ValueError, "no in-edge", lambda g, x: nn.DotGatConv(4, 2, 2, False)(g, x)),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_an_exception_that_names_it(name, device):
    kind, words, call = MISTAKES[name]
    with pytest.raises(kind, match=words):
        call(small_graph(), torch.ones(6, 4, device=device))


def test_inference_mode(device):
    graph, layer = small_graph(), nn.GATConv(8, 4, 2).to(device)
    x = torch.randn(6, 8, device=device)
    with torch.inference_mode():
        out = layer(graph, x)
    assert torch.equal(out, layer(graph, x))


def test_threads_may_share_a_new_graph(device):
    edges, x = torch.randint(300, (2, 5000)), torch.randn(300, 16, device=device)
    want = step(fusegraph.from_edge_index(edges, 300), x).cpu()
    graph = fusegraph.from_edge_index(edges, 300)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: step(graph, x).cpu(), range(32))
        assert all(torch.equal(got, want) for got in results)


def test_the_gil_is_released(monkeypatch):
    """With no switch by the clock, the other thread can run only if the call lets go of the GIL."""
    graph, x = random_graph(20_000, 1_000_000), torch.randn(20_000, 64)
    native, inside, seen = fusegraph._native.run, threading.Event(), []
    watcher = threading.Thread(target=lambda: seen.append(inside.wait()))

    class Results(TorchFunctionMode):
        """Notes the end of the kernels, since PyTorch lets go of the GIL to make a tensor."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.empty:
                seen.append("computed")
            return function(*args, **(kwargs or {}))

    def run(*args):
        inside.set()
        with Results():
            return native(*args)

    monkeypatch.setattr("fusegraph._native.run", run)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        watcher.start()
        ops.copy_u_sum(graph, x)
        watcher.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True, "computed"]


@pytest.mark.cuda
def test_work_is_ordered_on_the_current_stream():
    graph, x = random_graph(300, 5000), torch.randn(300, 16, device="cuda")
    want = step(graph, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(graph, x)
        late = torch.zeros_like(x)
        torch.cuda.synchronize()
        # On any other stream, the kernels would read `late` while it is still zero.
        torch.cuda._sleep(200_000_000)
        got = step(graph, late.copy_(x))
    torch.cuda.synchronize()
    assert torch.equal(got, want)


@pytest.mark.cuda
def test_pytorch_counts_all_memory_and_gets_it_back():
    x = torch.randn(300, 16, device="cuda")
    # Autograd's own thread may let go of a step's tensors only after the step has returned.
    with torch.autograd.set_multithreading_enabled(False):
        step(random_graph(300, 5000), x)
        gc.collect()
        before, graph = torch.cuda.memory_allocated(), random_graph(300, 5000)
        result = step(graph, x)
    assert torch.cuda.memory_allocated() > before + result.nbytes
    del graph, result
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.cuda
def test_a_cpu_tensor_among_cuda_tensors_is_an_error():
    x = torch.ones(6, 4)
    with pytest.raises(ValueError, match="cuda:0 and another on cpu"):
        ops.u_add_v(small_graph(), x.cuda(), x)
