"""How layers take their graph and their features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .._compiling import uses_operators
from .._convert import GraphLike, as_graph
from .._expr import Expr, e, u
from .._graph import Graph

Features = Tensor | tuple[Tensor, Tensor]
Activation = Callable[[Tensor], Tensor]


def _is_idle(drop: nn.Module) -> bool:
    """Whether calling a dropout module would neither change its input nor be seen by a hook."""
    if type(drop) is not nn.Dropout or drop._forward_hooks or drop._forward_pre_hooks:
        return False
    return drop.p == 0 or not drop.training


def ends(graph: Graph, feat: Features, drop: nn.Module | None = None) -> tuple[Tensor, Tensor]:
    """The features of the sources and of the destinations."""
    parts = list(feat) if isinstance(feat, tuple) else [feat]
    if not (0 < len(parts) <= 2 and isinstance(parts[0], Tensor) and isinstance(parts[-1], Tensor)):
        kinds = ", ".join(type(part).__name__ for part in parts)
        raise TypeError(f"feat must be a tensor or a tuple of two, not {kinds or 'an empty one'}")
    if drop is not None and not _is_idle(drop):
        parts = [drop(part) for part in parts]
    if len(parts) == 1 and graph.is_block:
        return parts[0], parts[0][: graph.num_dst_nodes()]
    return parts[0], parts[-1]


def as_weights(edge_weight: Tensor | None, like: Tensor) -> Tensor | None:
    """Integer or boolean edge weights, in the type of the features."""
    if isinstance(edge_weight, Tensor) and not edge_weight.is_floating_point():
        return edge_weight.to(like.dtype)
    return edge_weight


def weighted(rows: Tensor, edge_weight: Tensor | None) -> Expr:
    """The source's row, times the edge's weight if there are any."""
    weights = as_weights(edge_weight, rows)
    return u(rows) if weights is None else u(rows) * e(weights)


def biased(out: Tensor, bias: Tensor) -> Tensor:
    """Keeps a result in 16 bits, which a plain sum would widen under autocast."""
    return out + (bias.to(out.dtype) if out.element_size() == 2 else bias)


def degrees(graph: Graph, like: Tensor, incoming: bool = True) -> Tensor:
    """In the type of `like`, and with axes of size 1 to broadcast against it."""
    counts = (graph.in_degrees if incoming else graph.out_degrees)(device=like.device)
    return counts.to(like.dtype).view(-1, *[1] * (like.dim() - 1))


def edge_parts(edge_feat: Tensor | None, edge_feat_size: int) -> list[Expr]:
    """What a layer whose edge features are optional adds to the input of its network."""
    if edge_feat_size == 0:
        return []
    if edge_feat is None:
        raise ValueError(f"edge_feat is needed, because edge_feat_size is {edge_feat_size}")
    return [e(edge_feat)]


class DegreeChecked(nn.Module):
    """A layer with DGL's `allow_zero_in_degree`."""

    _error: type[Exception] = ValueError

    def __init__(self, allow_zero_in_degree: bool) -> None:
        super().__init__()
        self._allow_zero_in_degree = allow_zero_in_degree

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Sets whether a node without in-edges gets a zero aggregate, or is an error."""
        self._allow_zero_in_degree = set_value

    def _checked(self, graph: GraphLike) -> Graph:
        own = as_graph(graph)
        if self._allow_zero_in_degree:
            return own
        message = "a node has no in-edge; add self loops, or set allow_zero_in_degree"
        if uses_operators():
            torch._assert_async(own._by_operator("reaches all", None, "cpu"), message)
        elif own._has_unreached():
            raise self._error(message)
        return own
