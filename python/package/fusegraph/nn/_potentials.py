"""Interatomic potentials. They have the parameters of the Rust library's, under the same names."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .._expr import Expr, u
from .._graph import Graph
from ..geometry import bessel_basis, cosine_cutoff, edge_vectors, gaussian_basis
from ..ops import update_all, update_many
from ._physical import ShiftedSoftplus

_SPECIES = 119


def _two_layers(first: int, hidden: int, last: int, kind: Callable[[], nn.Module]) -> nn.Module:
    return nn.Sequential(nn.Linear(first, hidden), kind(), nn.Linear(hidden, last))


class SchNet(nn.Module):
    """SchNet (Schütt et al. 2017), for atoms that feel those nearer than `cutoff`."""

    def __init__(
        self,
        cutoff: float,
        width: int = 128,
        layers: int = 3,
        basis: int = 50,
        species: int = _SPECIES,
        activation: Callable[[], nn.Module] = ShiftedSoftplus,
    ) -> None:
        super().__init__()
        self.cutoff, self.basis = cutoff, basis
        self.embedding = nn.Embedding(species, width)
        self.interactions = nn.ModuleList(
            _SchNetLayer(width, basis, activation) for _ in range(layers)
        )
        self.output = _two_layers(width, (width + 1) // 2, 1, activation)

    def forward(
        self, graph: Graph, species: Tensor, pos: Tensor, cell: Tensor | None = None
    ) -> Tensor:
        """The `[atoms, 1]` energies, on a `radius_graph` with at least the model's cutoff."""
        length, features = edge_vectors(graph, pos, cell).norm(), self.embedding(species)
        basis = gaussian_basis(length, self.basis, self.cutoff, like=pos)
        for layer in self.interactions:
            features = layer(graph, features, basis, cosine_cutoff(length, self.cutoff))
        return self.output(features)


class _SchNetLayer(nn.Module):
    def __init__(self, width: int, basis: int, activation: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.project = nn.Linear(width, width, bias=False)
        self.filter = _two_layers(basis, width, width, activation)
        self.update = _two_layers(width, width, width, activation)

    def forward(self, graph: Graph, features: Tensor, basis: Expr, fade: Expr) -> Tensor:
        message = u(self.project(features)) * (self.filter(basis) * fade)
        return features + self.update(update_all(graph, message, "sum"))


class PaiNN(nn.Module):
    """PaiNN (Schütt et al. 2021), whose atoms also have vectors that turn with the molecule."""

    def __init__(
        self,
        cutoff: float,
        width: int = 128,
        layers: int = 3,
        basis: int = 20,
        species: int = _SPECIES,
    ) -> None:
        super().__init__()
        self.cutoff, self.basis = cutoff, basis
        self.embedding = nn.Embedding(species, width)
        self.interactions = nn.ModuleList(_PaiNNLayer(width, basis) for _ in range(layers))
        self.output = _two_layers(width, (width + 1) // 2, 1, nn.SiLU)

    def features(
        self, graph: Graph, species: Tensor, pos: Tensor, cell: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The `[atoms, width]` scalars and `[atoms, 3, width]` vectors of the last layer."""
        gap, scalars = edge_vectors(graph, pos, cell), self.embedding(species)
        length = gap.norm()
        direction = (gap / length.maximum(1e-9 * self.cutoff)).reshape(3, 1)
        basis = bessel_basis(length, self.basis, self.cutoff, like=pos)
        state = scalars, scalars.new_zeros(len(scalars), 3, scalars.shape[1])
        for layer in self.interactions:
            state = layer(graph, *state, direction, basis, cosine_cutoff(length, self.cutoff))
        return state

    def forward(
        self, graph: Graph, species: Tensor, pos: Tensor, cell: Tensor | None = None
    ) -> Tensor:
        """The `[atoms, 1]` energies, as for `SchNet`."""
        return self.output(self.features(graph, species, pos, cell)[0])


class _PaiNNLayer(nn.Module):
    def __init__(self, width: int, basis: int) -> None:
        super().__init__()
        self.filters = nn.ModuleList(nn.Linear(basis, width) for _ in range(3))
        self.gates = _two_layers(width, width, 3 * width, nn.SiLU)
        self.mix = nn.Linear(width, 2 * width, bias=False)
        self.update = _two_layers(2 * width, width, 3 * width, nn.SiLU)

    def forward(
        self, graph: Graph, scalars: Tensor, vectors: Tensor, toward: Expr, basis: Expr, fade: Expr
    ) -> tuple[Tensor, Tensor]:
        pairs = zip(self.gates(scalars).chunk(3, 1), self.filters)
        own, along, turned = (u(gate) * linear(basis) * fade for gate, linear in pairs)
        sums = update_many(graph, [(own, "sum"), (toward * along + u(vectors) * turned, "sum")])
        scalars, vectors = scalars + sums[0], vectors + sums[1]

        first, second = self.mix(vectors).chunk(2, 2)
        # The small addend keeps the derivatives finite where a vector is zero.
        lengths = (second.square().sum(1) + 1e-8).sqrt()
        plain, overlap, scale = self.update(torch.cat([scalars, lengths], 1)).chunk(3, 1)
        return scalars + plain + overlap * (first * second).sum(1), vectors + first * scale[:, None]
