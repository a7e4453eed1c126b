"""`g.nodes`, `g.edges`, `g.ndata` and `g.edata`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

from torch import Tensor

from ._errors import ALL, DGLError


class Space(NamedTuple):
    """What `g.nodes[ntype]` and `g.edges[etype]` give."""

    data: Any


class Data(MutableMapping[Any, Any]):
    """The fields of one type, or of its items `ids`."""

    __slots__ = ("_graph", "_ids", "_number", "_of_edges")

    def __init__(self, graph: Any, of_edges: bool, number: int, ids: Any = ALL) -> None:
        self._graph, self._of_edges, self._number, self._ids = graph, of_edges, number, ids

    @property
    def _frame(self) -> Any:
        graph = self._graph
        return (graph._edge_frames if self._of_edges else graph._node_frames)[self._number]

    def __getitem__(self, name: Any) -> Tensor:
        rows = self._frame[name]
        if self._ids is ALL:
            return rows
        return rows[self._graph._chosen(self._of_edges, self._number, self._ids)]

    def __setitem__(self, name: Any, rows: Tensor) -> None:
        self._graph._write(self._of_edges, self._number, self._ids, {name: rows})

    def __delitem__(self, name: Any) -> None:
        del self._frame[name]

    def __contains__(self, name: object) -> bool:
        return name in self._frame

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._frame))

    def __len__(self) -> int:
        return len(self._frame)

    def __repr__(self) -> str:
        return repr(dict(self))


class TypedData(MutableMapping[Any, Any]):
    """The fields of several types. Each is a dictionary of the types that have it."""

    def __init__(self, parts: dict[Any, Data], canonical: Any) -> None:
        self._parts, self._canonical = parts, canonical

    def __getitem__(self, name: Any) -> dict[Any, Tensor]:
        return {kind: part[name] for kind, part in self._parts.items() if name in part}

    def __setitem__(self, name: Any, tensors: Mapping[Any, Tensor]) -> None:
        if not isinstance(tensors, Mapping):
            raise DGLError(
                f'The graph has several types, so field "{name}" must be a dictionary with a '
                f"tensor for some of {list(self._parts)}."
            )
        for kind, rows in tensors.items():
            self._parts[self._canonical(kind)][name] = rows

    def __delitem__(self, name: Any) -> None:
        for part in self._parts.values():
            if name in part:
                del part[name]

    def __contains__(self, name: object) -> bool:
        return any(name in part for part in self._parts.values())

    def __iter__(self) -> Iterator[Any]:
        return iter(dict.fromkeys(name for part in self._parts.values() for name in part))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(defaultdict(dict, self))


def _whole(key: slice) -> str:
    if key != slice(None):
        raise DGLError('Currently only full slice ":" is supported')
    return ALL


class NodeView:
    """`view(ntype)` is the ids. `view[ntype]`, `view[ids]` and `view[ids, ntype]` have `data`."""

    def __init__(self, graph: Any, number_of: Any) -> None:
        self._graph, self._number_of = graph, number_of

    def __getitem__(self, key: Any) -> Space:
        if isinstance(key, tuple):
            ids, ntype = key
        else:
            ids, ntype = (ALL, key) if key is None or isinstance(key, str) else (key, None)
        ids = _whole(ids) if isinstance(ids, slice) else ids
        return Space(Data(self._graph, False, self._number_of(ntype), ids))

    def __call__(self, ntype: str | None = None) -> Tensor:
        topology = self._graph._topology
        return topology.arange(topology.counts[self._number_of(ntype)])


class EdgeView:
    """`view(...)` is `all_edges`. `view[etype]`, `view[ids]` and `view[src, dst]` have `data`."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def __getitem__(self, key: Any) -> Space:
        ids, etype = key, None
        if key is None or isinstance(key, str) or (isinstance(key, tuple) and len(key) == 3):
            ids, etype = ALL, key
        elif isinstance(key, slice):
            ids = _whole(key)
        return Space(Data(self._graph, True, self._graph.get_etype_id(etype), ids))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._graph.all_edges(*args, **kwargs)
