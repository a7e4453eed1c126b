"""Storages that are freed, or freed and allocated again, as FSDP and offloading do."""

import pytest
import torch
from cases import dense_blocks, error, plain_attend, small_graph

import fusegraph
from fusegraph import nn, ops
from fusegraph.ops import e, u, v


def free(tensor):
    """Frees the storage, and returns what brings it back. No version counter sees either."""
    storage = tensor.untyped_storage()
    size, content = storage.nbytes(), storage.clone()
    storage.resize_(0)
    return lambda: (storage.resize_(size), storage.copy_(content))


def move(tensor):
    """Leaves the same values at another address, and NaN at the old one if that is reused."""
    storage = tensor.untyped_storage()
    size, before, content = storage.nbytes(), storage.data_ptr(), storage.clone()
    torch.empty(0, device=tensor.device).set_(storage).fill_(float("nan"))
    squatters = []
    while storage.data_ptr() == before:
        storage.resize_(0)
        squatters.append(torch.full((size // 4,), float("nan"), device=tensor.device))
        storage.resize_(size)
    storage.copy_(content)
    return squatters


def free_and_restore(tensor):
    free(tensor)()


def replace(tensor):
    old, tensor.data = tensor.data, tensor.data.clone()
    old.fill_(float("nan"))


class Step:
    """Attention with a gradient for features and a weight, and the same in plain PyTorch."""

    def __init__(self, graph, device):
        rows = graph.num_nodes()
        self.x = x = torch.randn(rows + 1, 32, device=device)[1:].requires_grad_()
        self.w = w = (torch.randn(32, 32, device=device) / 32).requires_grad_()
        self.upstream = torch.randn(rows, 32, device=device)
        plain = plain_attend(
            graph, lambda s, d: (x[s] * (x[d] @ w)).sum(-1, True), lambda s, _: x[s]
        )
        self.want = torch.autograd.grad(plain, (x, w), self.upstream)
        self.out = ops.attend(graph, u(x).dot(v(x).matmul(w)), u(x))

    def error(self):
        got = torch.autograd.grad(self.out, (self.x, self.w), self.upstream, retain_graph=True)
        return sum(map(error, got, self.want))


@pytest.mark.parametrize("tiles", [False, True], ids=["gather", "tiles"])
@pytest.mark.parametrize("change", [move, free_and_restore])
@pytest.mark.parametrize("which", ["x", "w", "out", "upstream"])
def test_backward_reads_a_storage_where_it_is_now(which, change, tiles, device):
    step = Step(dense_blocks(["a"]) if tiles else small_graph(), device)
    held = []
    for _ in range(2):
        held.append(change(getattr(step, which)))
        assert step.error() < 1e-4


def test_backward_reads_a_parameter_whose_data_was_replaced(device):
    step = Step(small_graph(), device)
    replace(step.w)
    assert step.error() < 1e-4


@pytest.mark.parametrize("which", ["x", "w", "out", "upstream"])
def test_a_storage_that_is_still_freed_is_an_error(which, device):
    step = Step(small_graph(), device)
    restore = free(getattr(step, which))
    try:
        with pytest.raises(RuntimeError, match="freed"):
            step.error()
    finally:
        restore()
    assert step.error() < 1e-4


def test_an_output_that_backward_does_not_read_may_stay_freed(device):
    graph, x = small_graph(), torch.randn(6, 3, device=device, requires_grad=True)
    out = ops.update_all(graph, u(x).square(), "sum")
    loss = out.sum()
    restore = free(out)
    loss.backward()
    restore()
    assert error(x.grad, 2 * x * graph.out_degrees().to(x)[:, None]) < 1e-6


def test_moved_softmax_weights_give_the_right_gradient(device):
    graph = fusegraph.graph(([0, 1, 2], [0, 0, 0]))
    x, upstream = torch.randn(2, 3, 4, device=device)
    out = ops.edge_softmax(graph, e(x.requires_grad_()))
    _squatters = move(out)
    got, want = (torch.autograd.grad(own, x, upstream)[0] for own in (out, x.softmax(0)))
    assert error(got, want) < 1e-6


def test_a_layer_keeps_its_dropout_mask_when_its_parameters_move(device):
    graph, x = small_graph(), torch.randn(6, 4, device=device)
    layer = nn.GATConv(4, 3, 2, attn_drop=0.4).to(device)
    loss, parameters = layer(graph, x).square().sum(), list(layer.parameters())
    want = torch.autograd.grad(loss, parameters, retain_graph=True)
    _squatters = [move(parameter) for parameter in parameters]
    assert sum(map(error, torch.autograd.grad(loss, parameters), want)) < 1e-6


def test_forward_refuses_a_freed_or_shrunk_storage(device, tmp_path):
    x, ids, graph = torch.ones(6, 4, device=device), torch.arange(3), small_graph()
    graph.ndata["x"] = feature = torch.ones(6)
    restores = [free(x), free(ids), free(feature)]
    try:
        for size in (0, 92):
            x.untyped_storage().resize_(size)
            with pytest.raises(RuntimeError, match=f"needs 96 bytes .* has {size}"):
                ops.copy_u_sum(graph, x)
        with pytest.raises(RuntimeError, match="freed"):
            fusegraph.graph((ids, ids), num_nodes=3)
        with pytest.raises(RuntimeError, match="freed"):
            fusegraph.save_graphs(tmp_path / "graph.bin", graph)
    finally:
        for restore in restores:
            restore()


def test_values_that_differ_from_their_memory(device):
    """The imaginary part of a conjugate is negated lazily, and `sgn` has a lazy zero gradient."""
    graph = small_graph()
    x = torch.randn(6, 3, dtype=torch.complex64, device=device).conj().imag.requires_grad_()
    assert x.is_neg()
    loss = ops.update_all(graph, u(x).square(), "sum").sum() + ops.copy_u_sum(graph, x).sgn().sum()
    want = 2 * x * graph.out_degrees().to(device)[:, None]
    assert error(torch.autograd.grad(loss, x)[0], want) < 1e-6


@pytest.mark.cuda
def test_offloading_saved_tensors_frees_them_on_the_gpu():
    graph, x = small_graph(), torch.randn(6, 4096, device="cuda", requires_grad=True)

    def loss():
        hidden = x * 0.01
        return ops.attend(graph, u(hidden).dot(v(hidden)), u(hidden)).sum()

    (want,) = torch.autograd.grad(loss(), x)
    before = torch.cuda.memory_allocated()
    with torch.autograd.graph.save_on_cpu():
        offloaded = loss()
    assert torch.cuda.memory_allocated() - before < x.nbytes
    assert torch.equal(torch.autograd.grad(offloaded, x)[0], want)
