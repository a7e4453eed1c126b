"""The prepared graph of an `edge_index`."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._compiling import uses_operators
from .._convert import check_edge_index, from_edge_index, traced_index
from .._graph import Graph
from .._memo import remember
from .._structure import with_new_loops


def _plain(edge_index: Tensor) -> Tensor:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        kind = getattr(edge_index, "layout", type(edge_index).__name__)
        raise TypeError(f"edge_index must be a dense tensor of shape [2, edges], not {kind}")
    # PyG's `EdgeIndex` wraps one.
    return edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index


def _graph(ends: Tensor, counts: tuple[int, int], is_reversed: bool) -> Graph:
    ends = ends.flip(0) if is_reversed else ends
    return from_edge_index(ends, counts[0] if counts[0] == counts[1] else counts)


def _traced(ends: Tensor, counts: tuple[int, int], is_reversed: bool, loops: int | None) -> Graph:
    check_edge_index(ends)
    nodes = counts[0] if counts[0] == counts[1] else counts
    return traced_index(ends, nodes, "reversed" if is_reversed else "index", loops)


def graph_of(edge_index: Tensor, counts: tuple[int, int], is_reversed: bool = False) -> Graph:
    """`counts` are those of the nodes that send and of those that receive."""
    ends = _plain(edge_index)
    if uses_operators():
        return _traced(ends, counts, is_reversed, None)
    return remember(ends, (counts, is_reversed), lambda: _graph(ends, counts, is_reversed))


class Looped(NamedTuple):
    """Edges whose loops were taken out, and then one appended for each of the first nodes."""

    graph: Graph
    kept: Tensor | None
    """The ids or a mask of the edges that are no loops, or `None` if that is all of them."""

    def rows_of(self, edge_attr: Tensor) -> Tensor:
        return edge_attr if self.kept is None else edge_attr[self.kept]


def looped(edge_index: Tensor, counts: tuple[int, int], loops: int, is_reversed: bool) -> Looped:
    ends = _plain(edge_index)
    if uses_operators():
        return Looped(_traced(ends, counts, is_reversed, loops), ends[0] != ends[1])

    def make() -> Looped:
        check_edge_index(ends)
        joined, kept = with_new_loops(ends, loops)
        return Looped(
            _graph(joined, counts, is_reversed), kept if len(kept) < len(ends[0]) else None
        )

    return remember(ends, (counts, is_reversed, loops), make)
