"""Message passing in PyTorch alone, with a row for each edge, and the comparison with it."""

import pytest
import torch
from cases import error

import fusegraph

NODES, EDGES = 9, 40
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])


def random_graph():
    """It has no loop and no repeated edge, which would tie, and no edge into the last node."""
    pairs = [(s, d) for s in range(NODES) for d in range(NODES - 2) if s != d]
    chosen = [pairs[i] for i in torch.randperm(len(pairs))[: EDGES - 1]] + [(0, NODES - 2)]
    return fusegraph.graph(torch.tensor(chosen).unbind(1), num_nodes=NODES)


def leaves(device, dtype, *shapes):
    return [torch.randn(shape, dtype=dtype).to(device).requires_grad_() for shape in shapes]


def reduced(graph, rows, reduce):
    if reduce is None:
        return rows

    def combine(own):
        if len(own) == 0 or (reduce == "std" and len(own) == 1):
            return own.sum(0) * 0
        if reduce == "std":
            return own.std(0, correction=0)
        return getattr(torch, {"max": "amax", "min": "amin"}.get(reduce, reduce))(own, 0)

    dst = graph.edges(device=rows.device)[1]
    return torch.stack([combine(rows[dst == node]) for node in range(graph.num_dst_nodes())])


def assert_alike(got, want, inputs, tolerance=None):
    """Two lists of results have the same values, and give `inputs` the same gradients."""
    tolerance = tolerance or (5e-5 if want[0].dtype == torch.float32 else 1e-11)
    upstream = [torch.randn_like(own) for own in want]

    def with_gradients(outputs):
        loss = sum((own * weight).sum() for own, weight in zip(outputs, upstream, strict=True))
        found = torch.autograd.grad(loss, inputs, allow_unused=True, retain_graph=True)
        return [*outputs, *(torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found))]

    for index, (ours, theirs) in enumerate(zip(with_gradients(got), with_gradients(want))):
        assert (ours.dtype, ours.device) == (theirs.dtype, theirs.device)
        assert error(ours, theirs) < tolerance, f"number {index} of the results and gradients"
