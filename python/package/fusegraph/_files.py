"""Reads and writes graph files."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike

from torch import Tensor

from . import _native
from ._bridge import CPU, context
from ._graph import Graph, Table


def load_graphs(
    filename: str | PathLike[str], idx_list: Sequence[int] | None = None
) -> tuple[list[Graph], Table]:
    """The graphs and the labels of a file, on the CPU. DGL need not be installed.

    It reads what the `fusegraph` command reads, such as DGL's files and its CSV folders. With
    `idx_list`, labels that have a row for each graph keep the rows of the chosen ones.
    """
    if idx_list is not None and any(index < 0 for index in idx_list):
        raise ValueError(f"graphs are numbered from 0, so idx_list cannot hold {min(idx_list)}")
    loaded, labels, notes = _native.load(context(CPU), filename, idx_list)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    graphs = [Graph(structure)._fill(tables) for structure, tables in loaded]
    return graphs, labels


def save_graphs(
    filename: str | PathLike[str],
    g_list: Graph | Sequence[Graph],
    labels: Mapping[str, Tensor] | None = None,
) -> None:
    """Writes a file that DGL's `load_graphs` reads too. An existing one is replaced atomically."""
    graphs = g_list if isinstance(g_list, Sequence) else [g_list]
    for graph in graphs:
        if not isinstance(graph, Graph):
            raise TypeError(f"save_graphs takes fusegraph.Graph, not {type(graph).__name__}")
    lent = [(graph._own_structure(), [_on_host(t) for t in graph._tables()]) for graph in graphs]
    for note in _native.save(filename, lent, _on_host(labels or {})):
        warnings.warn(note, stacklevel=2)


def _on_host(table: Mapping[str, Tensor]) -> Table:
    for name, tensor in table.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name!r} must be a torch.Tensor, not {type(tensor).__name__}")
    return {name: tensor.cpu() for name, tensor in table.items()}
