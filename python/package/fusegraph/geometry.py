"""Graphs of points in space: neighbour lists, and functions of an edge's length."""

import math
from collections.abc import Sequence
from operator import index

import torch
from torch import Tensor

from . import _native
from ._bridge import context, selected
from ._expr import Expr, e, shared, u, v
from ._graph import Graph
from ._readout import broadcast_nodes

__all__ = [
    "bessel_basis",
    "cosine_cutoff",
    "edge_vectors",
    "gaussian_basis",
    "knn_graph",
    "polynomial_cutoff",
    "radius_graph",
]

_Batch = Tensor | Sequence[int] | None
_Periodic = Tensor | Sequence[Sequence[bool]] | Sequence[bool] | bool


def radius_graph(
    pos: Tensor,
    cutoff: float,
    batch: _Batch = None,
    *,
    sizes: Sequence[int] | None = None,
    max_neighbors: int | None = None,
    loop: bool = False,
    cell: Tensor | None = None,
    pbc: _Periodic = True,
) -> Graph:
    """An edge into each point from every other that is nearer than `cutoff`.

    `batch` keeps the edges within graphs. As in PyG it has each point's graph, in ascending order.
    The graphs' `sizes` do the same without a wait for the GPU. `max_neighbors` keeps the nearest,
    and `loop` makes a point its own neighbour. `cell` is `[3, 3]` or `[graphs, 3, 3]`, with a
    cell's vectors as its rows, and `pbc` says along which of them space repeats. The edge feature
    `"shift"` then says by how many of each vector the source is moved.

    The search runs on the device of `pos`, and the edges stay there.
    """
    limits = (float(cutoff), _count(max_neighbors), loop)
    return _search(pos, limits, _sizes(batch, sizes, cell), cell, pbc)


def knn_graph(
    pos: Tensor,
    k: int,
    batch: _Batch = None,
    *,
    sizes: Sequence[int] | None = None,
    loop: bool = False,
    cell: Tensor | None = None,
    pbc: _Periodic = True,
) -> Graph:
    """An edge into each point from the `k` nearest, nearest first. The rest is `radius_graph`'s."""
    return _search(pos, (None, _count(k), loop), _sizes(batch, sizes, cell), cell, pbc)


def _count(neighbors: int | None) -> int | None:
    return None if neighbors is None else max(index(neighbors), 0)


def _sizes(batch: _Batch, sizes: Sequence[int] | None, cell: Tensor | None) -> list[int] | None:
    if batch is None:
        if sizes is not None and min(sizes, default=0) < 0:
            raise ValueError(f"a graph cannot have {min(sizes)} points")
        return None if sizes is None else list(sizes)
    if sizes is not None:
        raise ValueError("give batch or sizes, not both")
    batch = torch.as_tensor(batch)
    if batch.dim() != 1 or batch.is_floating_point():
        raise TypeError(f"batch must be a vector of integers, not {batch.dtype} {[*batch.shape]}")
    graphs, counts = (own.tolist() for own in batch.unique_consecutive(return_counts=True))
    if graphs != sorted(graphs) or min(graphs, default=0) < 0:
        raise ValueError("batch must ascend from 0, with the graph of each point; or give sizes")
    cells = len(cell) if isinstance(cell, Tensor) and cell.dim() == 3 else 1
    found = [0] * max(cells, max(graphs, default=0) + 1)
    for graph, count in zip(graphs, counts, strict=True):
        found[graph] = count
    return found


def _search(
    pos: Tensor,
    limits: "_native._Limits",
    sizes: list[int] | None,
    cell: Tensor | None,
    pbc: _Periodic,
) -> Graph:
    if not isinstance(pos, Tensor) or not isinstance(cell, Tensor | None):
        raise TypeError(f"pos and cell must be tensors, not {type(pos)} and {type(cell)}")
    axes = torch.as_tensor(pbc, dtype=torch.bool, device="cpu")
    if axes.dim() and axes.shape[-1] != 3:
        raise ValueError(f"pbc has one flag, three, or three for each graph, not {[*axes.shape]}")
    periodic = (axes.reshape(-1, 3) if axes.dim() else axes.expand(1, 3)).tolist()
    with selected(pos.device):
        found = _native.neighbors(context(pos.device), pos, limits, sizes, cell, periodic)
    graph = Graph(found[0])
    if found[1] is not None:
        graph.edata["shift"] = found[1]
    return graph


def edge_vectors(graph: Graph, pos: Tensor, cell: Tensor | None = None) -> Expr:
    """The vector from each edge's destination to its source, or to the source's periodic image.

    Gradients reach `pos` and `cell`.
    """
    if (cell is None) == ("shift" in graph.edata):
        raise ValueError("give the cell if the graph was built with one, and not otherwise")
    if cell is None:
        return u(pos) - v(pos)
    shifts = graph.edata["shift"]
    cell = cell.to(shifts.dtype)
    # Autocast would round the cells that this gives each point.
    with torch.autocast(pos.device.type, enabled=False):
        own = shared(cell.reshape(3, 3)) if cell.numel() == 9 else v(broadcast_nodes(graph, cell))
    return u(pos) - v(pos) + e(shifts).matmul_each(own)


def _numbers(first: int, count: int, cutoff: float, like: Tensor) -> Tensor:
    if count < 2 - first or not 0 < cutoff < math.inf:
        raise ValueError(f"a basis needs more than {count} functions, or a cutoff, not {cutoff}")
    dtype = torch.promote_types(like.dtype, torch.float32)
    return torch.arange(first, first + count, dtype=dtype, device=like.device)


def gaussian_basis(length: Expr, count: int, cutoff: float, *, like: Tensor) -> Expr:
    """SchNet's `count` bells, with centres from 0 to `cutoff`, each as wide as they are apart.

    `like` is a tensor of the length's type and device, such as the positions.
    """
    centres = _numbers(0, count, cutoff, like)
    return ((length * ((count - 1) / cutoff) - shared(centres)).square() * -0.5).exp()


def bessel_basis(length: Expr, count: int, cutoff: float, *, like: Tensor) -> Expr:
    """DimeNet's `sqrt(2 / cutoff) sin(n pi d / cutoff) / d`, for `n` from 1 to `count`."""
    waves, length = _numbers(1, count, cutoff, like), length.maximum(1e-9 * cutoff)
    return (length * (math.pi / cutoff) * shared(waves)).sin() * (math.sqrt(2 / cutoff) / length)


def cosine_cutoff(length: Expr, cutoff: float) -> Expr:
    """Falls from 1 at length zero to 0 at `cutoff` as half a cosine wave, and stays 0 beyond."""
    return (length.minimum(cutoff) * (math.pi / cutoff)).cos() * 0.5 + 0.5


def polynomial_cutoff(length: Expr, cutoff: float, power: int = 6) -> Expr:
    """DimeNet's envelope. It falls from 1 to 0 at `cutoff`, where two derivatives are zero too."""
    x, p = (length / cutoff).minimum(1), power
    return 1 - x.pow(p) * ((x * (p * (p + 1) / 2) - p * (p + 2)) * x + (p + 1) * (p + 2) / 2)
