"""The helpers of `dgl.utils` that layers and packages use."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._errors import EID, NID, DGLError
from ._fields import prepare_tensor
from ._frame import Frame
from ._graph import DGLGraph

__all__ = [
    "apply_each",
    "check_eq_shape",
    "expand_as_pair",
    "extract_edge_subframes",
    "extract_node_subframes",
    "get_num_threads",
    "prepare_tensor",
    "recursive_apply",
    "set_new_frames",
    "set_num_threads",
]
get_num_threads, set_num_threads = torch.get_num_threads, torch.set_num_threads


def expand_as_pair(input_: Any, g: DGLGraph | None = None) -> tuple[Any, Any]:
    """For the sources and for the destinations, which in a block are the first sources."""
    if isinstance(input_, tuple):
        return input_
    if g is None or not g.is_block:
        return input_, input_
    if isinstance(input_, Mapping):
        return input_, {ntype: own[: g.num_dst_nodes(ntype)] for ntype, own in input_.items()}
    return input_, input_[: g.num_dst_nodes()]


def check_eq_shape(input_: Any) -> None:
    """Raises unless the sources' and the destinations' rows have one shape."""
    src, dst = (tuple(own.shape[1:]) for own in expand_as_pair(input_))
    if src != dst:
        raise DGLError(f"The feature shape of source nodes {src} should equal that of {dst}.")


def apply_each(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`fn` of each item of a dictionary or list, or of `data` itself."""
    if isinstance(data, Mapping):
        return {key: fn(own, *args, **kwargs) for key, own in data.items()}
    if isinstance(data, Sequence) and not isinstance(data, str):
        return [fn(own, *args, **kwargs) for own in data]
    return fn(data, *args, **kwargs)


def recursive_apply(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Like `apply_each`, at any depth."""
    if isinstance(data, Mapping | list | tuple):
        found = apply_each(data, recursive_apply, fn, *args, **kwargs)
        return tuple(found) if isinstance(data, tuple) else found
    return fn(data, *args, **kwargs)


def _subframes(frames: Sequence[Frame], ids: Any, field: str | None) -> list[Frame]:
    if ids is None or isinstance(ids, torch.device):
        return [frame.clone() if ids is None else frame.to(ids) for frame in frames]
    return [frame.subframe(own, field) for frame, own in zip(frames, ids)]


def extract_node_subframes(
    graph: DGLGraph, nodes_or_device: Sequence[Tensor] | Any, store_ids: bool = True
) -> list[Frame]:
    """The fields of some nodes of each type."""
    return _subframes(graph._node_frames, nodes_or_device, NID if store_ids else None)


def extract_edge_subframes(
    graph: DGLGraph, edges_or_device: Sequence[Tensor] | Any, store_ids: bool = True
) -> list[Frame]:
    """The fields of some edges of each relation."""
    return _subframes(graph._edge_frames, edges_or_device, EID if store_ids else None)


def set_new_frames(graph: DGLGraph, *, node_frames: Any = None, edge_frames: Any = None) -> None:
    """Replaces all fields by those from `extract_node_subframes` or `extract_edge_subframes`."""
    topology = graph._topology
    for frames, counts in ((node_frames, topology.counts), (edge_frames, topology.sizes)):
        if frames is not None and [frame.num_rows for frame in frames] != counts:
            raise DGLError(f"The frames do not have the graph's numbers of rows, {counts}.")
    graph._node_frames = list(graph._node_frames if node_frames is None else node_frames)
    graph._edge_frames = list(graph._edge_frames if edge_frames is None else edge_frames)
