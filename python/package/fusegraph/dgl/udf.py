"""What a user's function is given."""

from collections.abc import Callable, Collection, Iterator, MutableMapping
from typing import Any

from torch import Tensor

__all__ = ["EdgeBatch", "NodeBatch"]


class OnDemand(MutableMapping[Any, Tensor]):
    """Fields that are made when they are first read."""

    __slots__ = ("_made", "_names", "_read", "changed", "taken")

    def __init__(self, names: Collection[Any], read: Callable[[Any], Tensor]) -> None:
        self._names, self._read = names, read
        self._made: dict[Any, Tensor] = {}
        self.taken: list[Any] = []
        self.changed: list[Any] = []

    def __getitem__(self, name: Any) -> Tensor:
        if name not in self._made:
            if name not in self._names:
                raise KeyError(name)
            self._made[name] = self._read(name)
            self.taken.append(name)
        return self._made[name]

    def __setitem__(self, name: Any, rows: Tensor) -> None:
        self._made[name] = rows
        self.changed.append(name)

    def __delitem__(self, name: Any) -> None:
        self._names = [own for own in self._names if own != name]
        self._made.pop(name, None)
        self.changed.append(name)

    def __contains__(self, name: object) -> bool:
        return name in self._made or name in self._names

    def __iter__(self) -> Iterator[Any]:
        return iter(dict.fromkeys([*self._names, *self._made]))

    def __len__(self) -> int:
        return len({*self._names, *self._made})

    def __repr__(self) -> str:
        return repr(dict(self))


class EdgeBatch:
    """Edges of one relation: the fields of their sources, of themselves and of their ends."""

    def __init__(
        self,
        graph: Any,
        etype: Any,
        count: int,
        ids: Callable[[], Any],
        src: Any,
        data: Any,
        dst: Any,
    ) -> None:
        self.canonical_etype, self._count, self._ids = etype, count, ids
        self.src, self.data, self.dst = src, data, dst
        # Published packages read these too.
        self._graph, self._src_data, self._edge_data, self._dst_data = graph, src, data, dst

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """The sources, the destinations and the ids."""
        return self._ids()

    def batch_size(self) -> int:
        return self._count

    __len__ = batch_size


class NodeBatch:
    """Nodes of one type: their fields, and for a reducer `[nodes, degree, ...]` messages."""

    def __init__(
        self,
        ntype: str,
        count: Callable[[], int],
        ids: Callable[[], Tensor],
        data: Any,
        mailbox: Any = None,
    ) -> None:
        self.ntype, self._count, self._ids, self.data, self.mailbox = (
            ntype,
            count,
            ids,
            data,
            mailbox,
        )

    def nodes(self) -> Tensor:
        return self._ids()

    def batch_size(self) -> int:
        return self._count()

    __len__ = batch_size
