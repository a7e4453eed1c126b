"""Neighbour lists against ASE's, and the potentials."""

import numpy as np
import pytest
import torch
from cases import error

import fusegraph
from fusegraph import geometry, nn, ops


def triples(graph):
    src, dst = graph.edges()
    return sorted(zip(dst.tolist(), src.tolist(), map(tuple, graph.edata["shift"].int().tolist())))


@pytest.mark.dgl
@pytest.mark.parametrize("seed", range(30))
def test_periodic_neighbours_equal_ases(seed, device):
    from ase import Atoms
    from ase.neighborlist import neighbor_list

    rng = np.random.default_rng(seed)
    cell = (np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3))) * rng.uniform(1.5, 9, (3, 1))
    pos, pbc = rng.uniform(-0.5, 1.5, (rng.integers(1, 40), 3)) @ cell, rng.random(3) < 0.8
    cell[~pbc] *= seed % 2
    dst, src, shifts = neighbor_list("ijS", Atoms(positions=pos, cell=cell, pbc=pbc), 3.5)
    pos, cell = (torch.tensor(own, device=device) for own in (pos, cell))
    graph = geometry.radius_graph(pos, 3.5, cell=cell, pbc=pbc.tolist())
    assert triples(graph) == sorted(zip(dst.tolist(), src.tolist(), map(tuple, shifts.tolist())))


def test_a_batch_is_sizes_or_a_vector(device):
    pos, batch = (
        torch.randn(7, 3, device=device),
        torch.tensor([0, 0, 0, 2, 2, 2, 2], device=device),
    )
    for own in ({"batch": batch}, {"batch": batch.tolist()}, {"sizes": [3, 0, 4]}):
        graph = geometry.knn_graph(pos, 2, **own)
        assert graph.batch_num_nodes().tolist() == [3, 0, 4]
        apart = torch.cdist(pos, pos) + 1e6 * ((batch[:, None] != batch) + torch.eye(7).to(pos))
        assert graph.edges()[0].tolist() == apart.topk(2, largest=False).indices.flatten().tolist()
    rows = torch.tensor([5.0, 6, 7], device=device)
    assert fusegraph.broadcast_nodes(graph, rows).tolist() == [5] * 3 + [7] * 4
    assert fusegraph.broadcast_edges(graph, rows).tolist() == [5] * 6 + [7] * 8


MISTAKES = {
    "cutoff must be": lambda pos: geometry.radius_graph(pos, -1),
    "at least 1": lambda pos: geometry.knn_graph(pos, -1),
    "singular": lambda pos: geometry.radius_graph(pos, 1, cell=torch.ones_like(pos)),
    "position 0 is not finite": lambda pos: geometry.radius_graph(pos / 0, 1),
    "must ascend": lambda pos: geometry.knn_graph(pos, 1, torch.tensor([1, 0, 1])),
    "give the cell": lambda pos: geometry.edge_vectors(geometry.knn_graph(pos, 1), pos, pos),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named(cause, device):
    with pytest.raises(ValueError, match=cause):
        MISTAKES[cause](torch.randn(3, 3, device=device))


def test_radial_functions_have_their_textbook_values(device):
    graph = fusegraph.graph(([0, 0, 0], [0, 0, 0]))
    d = torch.tensor([[0.5], [1.0], [3.0]], device=device, dtype=torch.float64)
    n, x = torch.arange(1, 4).to(d), (d / 2).clamp(max=1)
    for got, want in [
        (geometry.gaussian_basis(ops.e(d), 3, 2, like=d), (-((d - n + 1) ** 2) / 2).exp()),
        (geometry.bessel_basis(ops.e(d), 3, 2, like=d), (n * torch.pi * d / 2).sin() / d),
        (geometry.cosine_cutoff(ops.e(d), 2), (x * torch.pi).cos() / 2 + 0.5),
        (geometry.polynomial_cutoff(ops.e(d), 2), 1 - 28 * x**6 + 48 * x**7 - 21 * x**8),
    ]:
        assert error(ops.apply_edges(graph, got), want) < 1e-12


@pytest.mark.parametrize("kind", [nn.SchNet, nn.PaiNN])
def test_a_potential_gives_forces_and_stress_that_can_be_trained_on(kind, device):
    model = kind(2.5, width=6, layers=2, basis=5, species=3).to(device, torch.float64)
    pos = torch.randn(5, 3, dtype=torch.float64).to(device).requires_grad_()
    cell = (3 * torch.eye(3) + 0.2 * torch.rand(2, 3, 3)).to(pos).requires_grad_()
    graph = geometry.radius_graph(pos, 2.5, sizes=[2, 3], cell=cell)
    species = torch.tensor([0, 1, 2, 1, 0], device=device)
    assert torch.autograd.gradgradcheck(
        lambda *own: fusegraph.sum_nodes(graph, model(graph, species, *own)),
        (pos, cell),
        fast_mode=True,
    )
    moved = pos + cell[[0, 0, 1, 1, 1], 0] * torch.arange(5).to(pos)[:, None]
    again = geometry.radius_graph(moved, 2.5, sizes=[2, 3], cell=cell)
    assert error(model(again, species, moved, cell), model(graph, species, pos, cell)) < 1e-12
