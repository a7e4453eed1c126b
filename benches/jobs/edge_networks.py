"""Layers with a small network on each edge, 128 wide, on one fixed graph. The peers multiply by
the first weight on the nodes where they can, as experts do.

`egnn`, `schnet` and `mesh` also come at any other width, and with `hubs`: as many edges between the
same points, with degrees that follow a power law."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import workloads

from .common import Step, Unsupported, compiled, gradients, leaf, sum_into

WIDTH = 128


def lattice(
    sides: list[int], reach: float, device: str, hubs: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Jittered grid points, and edges by destination between those with cells within `reach`."""
    cells = torch.cartesian_prod(*[torch.arange(side) for side in sides])
    steps = torch.cartesian_prod(*[torch.arange(-2, 3)] * len(sides))
    steps = steps[(steps.float().norm(dim=1) <= reach) & steps.any(1)]
    near = cells[:, None] + steps
    dst, which = ((near >= 0) & (near < torch.tensor(sides))).all(-1).nonzero().T
    src = torch.arange(len(cells)).view(sides)[tuple(near[dst, which].T)]
    points = cells + 0.3 * torch.rand(cells.shape)
    if hubs:
        graph = workloads.power_law(np.random.default_rng(0), len(cells), len(src), 13_162)
        src, dst = (torch.from_numpy(ids).long() for ids in graph.relations["edge"])
        # These edges join any two points, so the points move closer, and a loop has no direction.
        points, src, dst = points * 2 / sides[0], src[src != dst], dst[src != dst]
    return points.to(device), src.to(device), dst.to(device)


def linear(inputs: int, width: int, device: str) -> list[Tensor]:
    return [leaf(inputs, width, scale=inputs**-0.5, device=device), leaf(width, device=device)]


def choose(
    way: str, peer: Callable, ours: Callable, inputs: list[Tensor], rows: list[int], ends: tuple
) -> Step:
    upstream = [torch.randn(count, inputs[0].shape[1], device=inputs[0].device) for count in rows]
    if way.startswith("pyg"):
        layer = compiled(peer, way)
        return lambda _: gradients(layer(), inputs, upstream)
    if not way.startswith("fusegraph"):
        raise Unsupported
    import fusegraph

    graph, layer = fusegraph.graph(ends, num_nodes=rows[0]), compiled(ours, way)
    return lambda _: gradients(layer(graph, fusegraph.ops), inputs, upstream)


def egnn(way: str, device: str, width: int = WIDTH, hubs: bool = False) -> Step:
    """silu(W2 silu(W1 [h_u, h_v, |x_u - x_v|^2])), summed. 64,000 nodes, 1.9 million edges."""
    x, src, dst = lattice([40, 40, 40], 2.0, device, hubs)
    h, nodes = leaf(len(x), width, device=device), len(x)
    (w1, b1), (w2, b2) = linear(2 * width + 1, width, device), linear(width, width, device)

    def peer() -> list[Tensor]:
        gap = (x[src] - x[dst]).square().sum(-1, keepdim=True)
        first = (h @ w1[:width])[src] + (h @ w1[width:-1] + b1)[dst] + gap * w1[-1]
        return [sum_into(F.silu(F.silu(first) @ w2 + b2), dst, nodes)]

    def ours(graph: Any, f: ModuleType) -> list[Tensor]:
        gap = (f.u(x) - f.v(x)).square().sum()
        first = f.concat([f.u(h), f.v(h), gap]).matmul(w1) + f.shared(b1)
        second = first.silu().matmul(w2) + f.shared(b2)
        return [f.update_all(graph, second.silu(), "sum")]

    return choose(way, peer, ours, [h, w1, b1, w2, b2], [nodes], (src, dst))


def schnet(way: str, device: str, width: int = WIDTH, hubs: bool = False) -> Step:
    """h_u times a two-layer filter of 50 Gaussians of the distance, summed; the same graph."""
    x, src, dst = lattice([40, 40, 40], 2.0, device, hubs)
    x, h, nodes = x.requires_grad_(), leaf(len(x), width, device=device), len(x)
    (w1, b1), (w2, b2) = linear(50, width, device), linear(width, width, device)
    centres = torch.linspace(0, 2.5, 50, device=device)

    def peer() -> list[Tensor]:
        distance = (x[src] - x[dst]).square().sum(-1, keepdim=True).sqrt()
        basis = (-20 * (distance - centres).square()).exp()
        return [sum_into((F.softplus(basis @ w1 + b1) @ w2 + b2) * h[src], dst, nodes)]

    def ours(graph: Any, f: ModuleType) -> list[Tensor]:
        distance = (f.u(x) - f.v(x)).square().sum().sqrt()
        basis = (-20 * (distance - f.shared(centres)).square()).exp()
        hidden = (basis.matmul(w1) + f.shared(b1)).softplus()
        return [f.update_all(graph, (hidden.matmul(w2) + f.shared(b2)) * f.u(h), "sum")]

    return choose(way, peer, ours, [h, x, w1, b1, w2, b2], [nodes], (src, dst))


def forces(way: str, device: str) -> Step:
    """One SchNet interaction as in `schnet`, with an energy, its forces, and the weights' gradients
    of a loss on those forces. `torch.compile` has no second derivatives, so the peer is eager."""
    x, src, dst = lattice([40, 40, 40], 2.0, device)
    x, h, nodes = x.requires_grad_(), leaf(len(x), WIDTH, device=device), len(x)
    (w1, b1), (w2, b2) = linear(50, WIDTH, device), linear(WIDTH, WIDTH, device)
    centres = torch.linspace(0, 2.5, 50, device=device)
    if way == "pyg":

        def layer() -> Tensor:
            distance = (x[src] - x[dst]).square().sum(-1, keepdim=True).sqrt()
            basis = (-20 * (distance - centres).square()).exp()
            return sum_into((F.silu(basis @ w1 + b1) @ w2 + b2) * h[src], dst, nodes)
    elif way == "fusegraph":
        import fusegraph
        from fusegraph.ops import shared, u, update_all, v

        graph = fusegraph.graph((src, dst), num_nodes=nodes)

        def layer() -> Tensor:
            distance = (u(x) - v(x)).square().sum().sqrt()
            first = (-20 * (distance - shared(centres)).square()).exp().matmul(w1) + shared(b1)
            return update_all(
                graph, ((first * first.sigmoid()).matmul(w2) + shared(b2)) * u(h), "sum"
            )
    else:
        raise Unsupported

    def step(_: int) -> list[Tensor]:
        (force,) = torch.autograd.grad(layer().tanh().sum(), x, create_graph=True)
        return [force, *torch.autograd.grad(force.square().mean(), [h, w1, b1, w2, b2])]

    return step


def mesh(way: str, device: str, width: int = WIDTH, hubs: bool = False) -> Step:
    """MeshGraphNet's edge update, e + LayerNorm(MLP [e, h_u, h_v]), returned and summed.
    160,000 nodes, 1.3 million edges."""
    x, src, dst = lattice([400, 400], 1.5, device, hubs)
    nodes = len(x)
    h, state = leaf(nodes, width, device=device), leaf(len(src), width, device=device)
    (w1, b1), (w2, b2), (w3, b3) = (linear(n * width, width, device) for n in (3, 1, 1))

    def peer() -> list[Tensor]:
        own, left, right = w1.split(width)
        first = (state @ own + (h @ left)[src] + (h @ right + b1)[dst]).relu()
        new = state + F.layer_norm((first @ w2 + b2).relu() @ w3 + b3, [width])
        return [sum_into(new, dst, nodes), new]

    def ours(graph: Any, f: ModuleType) -> list[Tensor]:
        first = (f.concat([f.e(state), f.u(h), f.v(h)]).matmul(w1) + f.shared(b1)).relu()
        third = (first.matmul(w2) + f.shared(b2)).relu().matmul(w3) + f.shared(b3)
        new = f.e(state) + third.layer_norm()
        return list(f.update_many(graph, [(new, "sum"), (new, None)]))

    inputs = [h, state, w1, b1, w2, b2, w3, b3]
    return choose(way, peer, ours, inputs, [nodes, len(src)], (src, dst))
