"""The fields of one node type or relation."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._trace.standin import StandIn, handle_of, real
from .._trace.values import Value
from ._errors import DGLError

Initializer = Callable[..., Tensor]


class Scheme(NamedTuple):
    """The shape and type of a field's rows."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def zero_initializer(shape: Sequence[int], dtype: torch.dtype, ctx: Any, id_range: Any) -> Tensor:
    """What a field has for new nodes and edges, unless the graph is given another."""
    return torch.zeros(tuple(shape), dtype=dtype, device=ctx)


class Gathered:
    """Some rows of a tensor, which a subgraph or a block takes only if they are read."""

    __slots__ = ("device", "ids", "source")

    def __init__(self, source: Tensor, ids: Tensor, device: torch.device) -> None:
        self.source, self.ids, self.device = source, ids, device

    def rows(self) -> Tensor:
        return self.source.index_select(0, self.ids.to(self.source.device)).to(self.device)


Column = Tensor | Value | Gathered


class Frame(MutableMapping[Any, Tensor]):
    """An edge field may be a `Value`: an expression, which reads as a stand-in for its tensor."""

    __slots__ = ("columns", "initializers", "num_rows")

    def __init__(self, num_rows: int, columns: dict[Any, Column] | None = None) -> None:
        self.num_rows, self.columns = num_rows, {} if columns is None else columns
        self.initializers: Mapping[Any, Initializer] | None = None

    def _with(self, num_rows: int, columns: dict[Any, Column]) -> "Frame":
        new = Frame(num_rows, columns)
        new.initializers = self.initializers
        return new

    def clone(self) -> "Frame":
        return self._with(self.num_rows, self.columns.copy())

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"initializers": self.initializers}
        return Frame, (self.num_rows, self.tensors()), (None, state)

    def column(self, name: Any) -> Tensor | Value:
        found = self.columns[name]
        if type(found) is Gathered:
            found = self.columns[name] = found.rows()
        return found  # type: ignore[return-value]

    def tensor(self, name: Any) -> Tensor:
        found = self.column(name)
        return found.rows() if isinstance(found, Value) else found

    def tensors(self) -> dict[Any, Any]:
        return {name: self.tensor(name) for name in self.columns}

    def __getitem__(self, name: Any) -> Tensor:
        found = self.column(name)
        return handle_of(found) if isinstance(found, Value) else found

    def __setitem__(self, name: Any, rows: Tensor | Value) -> None:
        value = rows._value if isinstance(rows, StandIn) else rows
        if isinstance(value, Value):
            if value.is_computed:
                value = value.rows()
            else:
                value.store()
        self.columns[name] = value

    def __delitem__(self, name: Any) -> None:
        del self.columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[Any]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __repr__(self) -> str:
        return repr(self.tensors())

    def scheme(self, name: Any) -> Scheme:
        own = self.columns[name]
        if isinstance(own, Value):
            return Scheme(tuple(own.shape), own.dtype)
        rows = own.source if isinstance(own, Gathered) else own
        return Scheme(tuple(rows.shape[1:]), rows.dtype)

    @property
    def schemes(self) -> dict[Any, Scheme]:
        return {name: self.scheme(name) for name in self.columns}

    def set_initializer(self, initializer: Initializer, name: Any = None) -> None:
        self.initializers = {**(self.initializers or {}), name: initializer}

    def has_initializers(self) -> bool:
        return any(own is not zero_initializer for own in (self.initializers or {}).values())

    def initializer(self, name: Any) -> Initializer:
        known = self.initializers or {}
        return known.get(name) or known.get(None) or zero_initializer

    def blank(self, name: Any, like: Tensor, start: int, stop: int) -> Tensor:
        """The initial rows of the items from `start` to `stop`."""
        shape = (stop - start, *like.shape[1:])
        return self.initializer(name)(shape, like.dtype, like.device, slice(start, stop))

    def subframe(self, ids: Tensor | None, id_field: str | None = None) -> "Frame":
        """The rows `ids` on their device, or all rows. `id_field` is a field to keep them in."""
        if ids is None:
            return self.clone()
        columns: dict[Any, Column] = {}
        for name, own in self.columns.items():
            if isinstance(own, Gathered):
                columns[name] = Gathered(own.source, own.ids[ids.to(own.ids.device)], ids.device)
            else:
                columns[name] = Gathered(self.tensor(name), ids, ids.device)
        if id_field is not None:
            columns[id_field] = ids
        return self._with(len(ids), columns)

    def to(self, device: torch.device, **options: Any) -> "Frame":
        columns: dict[Any, Column] = {
            name: Gathered(own.source, own.ids, device)
            if isinstance(own, Gathered)
            else self.tensor(name).to(device, **options)
            for name, own in self.columns.items()
        }
        return self._with(self.num_rows, columns)

    def update_rows(self, ids: Tensor, fields: Mapping[Any, Tensor]) -> None:
        """No tensor is changed in place. A new field has initial rows elsewhere."""
        for name, given in fields.items():
            rows = real(given)
            old = self.tensor(name) if name in self else self.blank(name, rows, 0, self.num_rows)
            _require_alike(name, old, rows)
            self.columns[name] = old.index_copy(0, ids.long(), rows)

    def extended(self, count: int, fields: Mapping[Any, Tensor] | None) -> "Frame":
        """With `count` more rows. What a field lacks, before or after, is initial rows."""
        fields, total = fields or {}, self.num_rows + count
        columns: dict[Any, Column] = {}
        for name in dict.fromkeys([*self.columns, *fields]):
            new = real(fields.get(name))
            if new is not None and new.shape[:1] != (count,):
                raise DGLError(f'Field "{name}" of shape {list(new.shape)} needs {count} rows.')
            old = self.tensor(name) if name in self else self.blank(name, new, 0, self.num_rows)
            new = self.blank(name, old, self.num_rows, total) if new is None else new.to(old.device)
            if self.num_rows:
                _require_alike(name, old, new)
            columns[name] = torch.cat([old, new]) if self.num_rows else new
        return self._with(total, columns)


def _require_alike(name: Any, old: Tensor, new: Tensor) -> None:
    schemes = [Scheme(tuple(own.shape[1:]), own.dtype) for own in (old, new)]
    if schemes[0] != schemes[1]:
        raise DGLError(f'Cannot update field "{name}" of {schemes[0]} with rows of {schemes[1]}.')


def joined(frames: Sequence[Frame], names: Any, what: str) -> dict[Any, Column]:
    """The fields `names`, or else all, of each frame in turn. Frames without rows have no say."""
    filled = [frame for frame in frames if frame.num_rows] or list(frames[:1])
    if names is None:
        names = filled[0].columns.keys()
        for frame in filled:
            if frame.columns.keys() != names:
                raise DGLError(
                    f"Expect all graphs to have the same fields on {what}, but one has "
                    f"{list(names)} and another {list(frame)}."
                )
    columns: dict[Any, Column] = {}
    for name in names:
        if any(name not in frame.columns for frame in filled):
            raise DGLError(f'Expect all graphs to have the field "{name}" on {what}.')
        parts = [frame.tensor(name) for frame in filled]
        if len(forms := {(own.shape[1:], own.dtype) for own in parts}) > 1:
            raise DGLError(f'Expect one scheme for field "{name}" on {what}, but got {forms}.')
        columns[name] = torch.cat(parts)
    return columns


def combine_frames(frames: Sequence[Frame], ids: Sequence[int], col_names: Any = None) -> Any:
    """The fields `col_names`, or else those that all have, of the frames `ids` in turn."""
    chosen = [frames[number] for number in ids]
    if col_names is None:
        filled = [frame for frame in chosen if frame.num_rows] or chosen[:1]
        col_names = [name for name in filled[0] if all(name in frame for frame in filled)]
    return Frame(sum(frame.num_rows for frame in chosen), joined(chosen, col_names, "each type"))
