"""The dictionary that holds the features of a node type or a relation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._printing import signature


class Features(dict[str, Tensor]):
    """Takes only tensors with a row for each node or edge. Its copies are plain dictionaries."""

    __slots__ = ("_owner", "_rows")

    def __init__(self, owner: str | tuple[str, str, str], rows: int) -> None:
        self._owner, self._rows = owner, rows

    def _check(self, name: str, value: object, where: str = "") -> None:
        if not isinstance(value, Tensor):
            kind = type(value).__name__
            raise TypeError(f"feature {name!r}{where} must be a torch.Tensor, not {kind}")
        shape = value.shape
        if not shape or shape[0] != self._rows:
            items = "nodes" if isinstance(self._owner, str) else "edges"
            raise ValueError(
                f"feature {name!r}{where} has shape {list(shape)}, but needs a row for each of "
                f"the {self._rows} {items} of {self._owner!r}"
            )

    def __setitem__(self, name: str, value: Tensor) -> None:
        self._check(name, value)
        super().__setitem__(name, value)

    def update(self, *others: Any, **named: Tensor) -> None:  # type: ignore[override]
        """Changes nothing if any of the tensors is refused."""
        new = dict(*others, **named)
        for name, value in new.items():
            self._check(name, value)
        super().update(new)

    def setdefault(self, name: str, default: Any = None, /) -> Tensor:
        if name not in self:
            self[name] = default
        return self[name]

    def __ior__(self, other: Any) -> "Features":  # type: ignore[override, misc]  # noqa: PYI034
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _describe(self) -> str:
        return f"{{{', '.join(f'{name!r}: {signature(rows)}' for name, rows in self.items())}}}"

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Features":
        moved = Features(self._owner, self._rows)
        moved.update({name: change(rows) for name, rows in self.items()})
        return moved


def join(tables: Sequence[Features]) -> dict[str, Tensor]:
    """Each feature of a batch's members, one after the other."""
    if not any(tables):
        return {}
    first = tables[0]
    for index, table in enumerate(tables):
        if table.keys() != first.keys():
            raise ValueError(
                f"graph {index} has the features {list(table)}, and graph 0 {list(first)}"
            )
        for name, data in table.items():
            # A tensor's shape may have been changed in place since it was stored.
            table._check(name, data, f" of graph {index}")
    return {name: _concatenate(name, [table[name] for table in tables]) for name in first}


def _concatenate(name: str, parts: Sequence[Tensor]) -> Tensor:
    try:
        return torch.cat(list(parts))
    except RuntimeError as error:
        for index, part in enumerate(parts):
            if part.shape[1:] != parts[0].shape[1:]:
                raise ValueError(
                    f"feature {name!r} has rows of shape {list(part.shape[1:])} in graph {index}, "
                    f"and of {list(parts[0].shape[1:])} in graph 0"
                ) from error
        raise
