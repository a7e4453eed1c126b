"""The force fields of MatGL and ALIGNN, unchanged. A step differentiates their forces again.

pip install --no-deps matgl==1.1.3 alignn==2024.5.27
"""

# ruff: noqa: E402

from collections.abc import Callable
from functools import partial
from typing import Any

import dgl
import torch

# MatGL compiles some functions with TorchScript, which the newest PyTorch no longer has.
vars(torch.jit).setdefault("script", lambda function: function)

import matgl.models
from alignn.graphs import compute_bond_cosines
from alignn.models.alignn import ALIGNN, ALIGNNConfig
from alignn.models.alignn_atomwise import ALIGNNAtomWise, ALIGNNAtomWiseConfig
from common import Case, between, from_adjacency, graph
from matgl.apps.pes import Potential
from torch import nn

ELEMENTS, CUTOFF, SIDE = ("H", "C", "O"), 4.0, 4.4


def crystal() -> dict[str, Any]:
    """Atoms near the points of a grid, with an edge each way between those within the cutoff."""
    grid = torch.cartesian_prod(*[torch.tensor([0.0, 0.45])] * 3)[: between(5, 8)]
    places = grid + 0.06 * torch.rand(grid.shape)
    near = (torch.cdist(places, places) * SIDE < CUTOFF).fill_diagonal_(False)
    kinds = torch.randint(len(ELEMENTS), (len(places),))
    return from_adjacency(near, shuffle=False) | {"places": places, "kinds": kinds}


def material(member: dict[str, Any]) -> Any:
    g = graph(member, torch.int32)
    g.ndata["frac_coords"], g.ndata["node_type"] = member["places"], member["kinds"].int()
    g.ndata["pos"] = member["places"] * SIDE
    for name in ("pbc_offset", "pbc_offshift"):
        g.edata[name] = member["places"].new_zeros(g.num_edges(), 3)
    return g


def potential(kind: str, **options: Any) -> Case:
    def run(model: nn.Module, x: Any) -> Any:
        with torch.device(x[1].device):  # MatGL makes tensors on the default device.
            return model(dgl.batch(list(map(material, x[0]))), x[1])[:3]

    model = getattr(matgl.models, kind)(element_types=ELEMENTS, cutoff=CUTOFF, **options)
    lattices = SIDE * torch.eye(3).repeat(3, 1, 1)
    return Case(Potential(model), [[crystal() for _ in lattices], lattices], run)


def megnet() -> Case:
    def run(model: nn.Module, x: Any) -> Any:
        return model(dgl.batch(list(map(material, x[0]))), x[1])

    model = matgl.models.MEGNet(element_types=ELEMENTS, nblocks=2, cutoff=CUTOFF)
    return Case(model, [[crystal() for _ in range(3)], torch.randn(3, 2)], run)


def alignn(model: nn.Module) -> Case:
    def pair(member: dict[str, Any]) -> tuple[Any, Any]:
        g, places = graph(member), member["places"] * SIDE
        g.ndata["atom_features"] = nn.functional.one_hot(member["kinds"], 92).float()
        g.ndata["V"] = places.new_full((len(places),), SIDE**3)
        g.edata["r"] = places[member["dst"]] - places[member["src"]]
        angles = g.line_graph(shared=True)
        angles.apply_edges(compute_bond_cosines)
        return g, angles

    def run(model: nn.Module, x: Any) -> Any:
        return model([dgl.batch(own) for own in zip(*map(pair, x))])

    return Case(model, [crystal() for _ in range(3)], run)


def forces_only(case: Case) -> Case:
    """The other outputs are uninitialised memory."""
    keys = ("out", "grad", "stresses")
    return case._replace(run=lambda model, x: list(map(case.run(model, x).get, keys)))


SIZES = {"alignn_layers": 2, "gcn_layers": 1, "hidden_features": 32, "embedding_features": 16}
FORCES = {"gradwise_weight": 1.0, "stresswise_weight": 1.0, "add_reverse_forces": True}
MODELS: dict[str, Callable[[], Case]] = {
    "M3GNet": partial(potential, "M3GNet", is_intensive=False, nblocks=2, threebody_cutoff=3.0),
    "M3GNet_intensive": partial(potential, "M3GNet", nblocks=1, readout_type="reduce_atom"),
    "TensorNet": partial(potential, "TensorNet", is_intensive=False, units=16),
    "CHGNet": partial(potential, "CHGNet", num_blocks=2, threebody_cutoff=3.0),
    "SO3Net": partial(potential, "SO3Net", is_intensive=False, nblocks=1, lmax=1),
    "MEGNet": megnet,
    "ALIGNN": lambda: alignn(ALIGNN(ALIGNNConfig(name="alignn", **SIZES))),
    "ALIGNN_FF": lambda: forces_only(
        alignn(ALIGNNAtomWise(ALIGNNAtomWiseConfig(name="alignn_atomwise", **SIZES, **FORCES)))
    ),
}
