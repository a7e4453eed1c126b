"""What PyG's layers take besides their own arguments, and how they run a message."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._compiling import is_compiling
from .._graph import Graph
from .._trace.report import FusionEntry
from .._trace.standin import Trace, on_edges, real, trace
from ..nn._linear import reset
from ..ops import Expr, update_all, update_many
from . import _aggregation
from ._edges import graph_of

Pair = Tensor | tuple[Tensor, Tensor | None]
Size = tuple[int, int] | None


def both(x: Pair) -> tuple[Tensor, Tensor | None]:
    if isinstance(x, Tensor):
        return x, x
    if not isinstance(x, tuple | list) or len(x) != 2 or not isinstance(x[0], Tensor):
        raise TypeError(f"x must be a tensor or a pair of them, not {type(x).__name__}")
    return x[0], x[1]


def traced(entry: FusionEntry, graph: Graph, network: Callable[..., Any], argument: Expr) -> Expr:
    """Any network on the edges. What cannot be fused runs on their rows, with a warning."""
    if is_compiling():
        return network(argument)
    return on_edges(entry, graph, network, argument).as_floats()


class Conv(nn.Module):
    """`decomposed_layers` is taken and changes nothing, since no message is ever stored."""

    def __init__(
        self,
        aggr: Any = "add",
        *,
        aggr_kwargs: Mapping[str, Any] | None = None,
        flow: Literal["source_to_target", "target_to_source"] = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        super().__init__()
        if flow not in ("source_to_target", "target_to_source"):
            raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', not {flow!r}")
        self.aggr = aggr if isinstance(aggr, str | list) else str(aggr)
        self.aggr_module = _aggregation.resolve(aggr, aggr_kwargs)
        self.flow, self.node_dim, self.decomposed_layers = flow, node_dim, decomposed_layers
        self._entry = FusionEntry(type(self).__name__)

    def reset_parameters(self) -> None:
        """Draws the weights as PyG does."""
        for child in self.children():
            reset(child)

    @property
    def _is_reversed(self) -> bool:
        return self.flow == "target_to_source"

    def _counts(self, first: Tensor, second: Tensor | None, size: Size) -> tuple[int, int]:
        given: Any = [None if own is None else own.shape[self.node_dim] for own in (first, second)]
        for index, count in enumerate(size or ()):
            if count is not None and given[index] not in (None, count):
                raise ValueError(f"size is {size}, but the features have {given} nodes")
            given[index] = given[index] if count is None else count
        return given[0], given[0] if given[1] is None else given[1]

    def _graph(self, edge_index: Tensor, x: tuple[Tensor, Tensor | None], size: Size) -> Graph:
        return graph_of(edge_index, self._counts(*x, size), self._is_reversed)

    def _by_node(self, rows: Tensor) -> Tensor:
        """With the nodes as axis 0, where features have axes for several samples first."""
        return (
            rows if rows.dim() == 2 and self.node_dim in (0, -2) else rows.movedim(self.node_dim, 0)
        )

    def _aggregate(self, graph: Graph, message: Expr) -> Tensor:
        def reduce(reducers: Sequence[Any]) -> list[Tensor]:
            if len(reducers) == 1:
                return [update_all(graph, message, reducers[0])]
            return update_many(graph, [(message, how) for how in reducers])

        if _aggregation.names_of(self.aggr_module) is None:
            out = trace(self._entry, graph, lambda own: self._by_module(own, message))
        else:
            out = _aggregation.aggregate(self.aggr_module, graph, reduce)
        return out if out.dim() == 2 and self.node_dim in (0, -2) else out.movedim(0, self.node_dim)

    def _by_module(self, own: Trace, message: Expr) -> Tensor:
        rows = own.give(own.value(message))
        index = own.ends("v", own.graph.edges(device=rows.device)[1])
        return real(self.aggr_module(rows, index, dim_size=own.graph.num_dst_nodes(), dim=0))

    def extra_repr(self) -> str:
        sizes = (getattr(self, name, None) for name in ("in_channels", "out_channels"))
        return ", ".join(str(size) for size in sizes if size is not None)


def zeros(width: int, wanted: bool) -> nn.Parameter | None:
    return nn.Parameter(torch.zeros(width)) if wanted else None
