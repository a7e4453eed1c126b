"""What was fused, and why not."""

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, overload

import torch

_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(torch.__file__))


class UnfusedWarning(UserWarning):
    """A function runs on tensors with a row for each edge, because it could not be fused."""


def _outside() -> int:
    """The `stacklevel` of the nearest caller that is neither this package nor PyTorch."""
    frame: Any = sys._getframe(1)
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    return level


class FusionEntry:
    """One layer or function of a report."""

    name: str
    reason: str | None
    """The operation that kept it from being fused, if one did."""
    calls: int

    def __init__(self, name: str) -> None:
        self.name, self.reason, self.calls = name, None, 0

    @property
    def fused(self) -> bool:
        """Whether it has run, and was fused each time."""
        return self.calls > 0 and self.reason is None

    def _refuse(self, reason: str) -> None:
        """Warns the first time. A warning that is made an error is raised every time."""
        first, self.reason = self.reason is None, self.reason or reason
        if first or getattr(self, "_unheard", False):
            self._unheard = True
            warnings.warn(self._complaint(reason), UnfusedWarning, stacklevel=_outside())
            self._unheard = False

    def _complaint(self, reason: str) -> str:
        return f"{self.name} is not fused, and keeps a row for each edge, because of {reason}"

    def _state(self) -> str:
        if self.reason is not None:
            return f"not fused: {self.reason}"
        return "fused" if self.calls else "not run yet"

    def __repr__(self) -> str:
        return f"{self.name}: {self._state()}"


class FusionReport(Sequence[FusionEntry]):
    """An entry for each layer or function, which follows its calls. It prints as a table."""

    def __init__(self, entries: Sequence[FusionEntry]) -> None:
        self._entries = list(entries)

    @overload
    def __getitem__(self, index: int) -> FusionEntry: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[FusionEntry]: ...
    def __getitem__(self, index: int | slice) -> FusionEntry | Sequence[FusionEntry]:
        return self._entries[index]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[FusionEntry]:
        return iter(self._entries)

    def __repr__(self) -> str:
        width = max((len(entry.name) for entry in self), default=0)
        lines = [f"{entry.name:{width}}  {entry._state()}" for entry in self]
        return "\n".join(lines) or "no message function was met; builtins are not listed"
