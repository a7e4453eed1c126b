"""What became of each of the user's functions."""

import functools
import os
from collections.abc import Hashable
from typing import Any

from .._trace.report import FusionEntry, FusionReport
from ._errors import UnfusedError


class FunctionEntry(FusionEntry):
    is_strict = False

    def _refuse(self, reason: str) -> None:
        if FunctionEntry.is_strict:
            self.reason = self.reason or reason
            raise UnfusedError(f"{self.name} cannot be fused, because of {reason}")
        super()._refuse(reason)


_entries: dict[Hashable, FunctionEntry] = {}


def entry_of(function: Any) -> FunctionEntry:
    """One for each place in the source, however many closures and instances come from it."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    key: Any = type(function) if code is None else (code, code.co_filename)
    if key not in _entries:
        name = getattr(function, "__qualname__", type(function).__qualname__)
        if code is not None:
            name += f" ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"
        _entries[key] = FunctionEntry(name.replace(".<locals>", ""))
    return _entries[key]


def report() -> FusionReport:
    """Each message, reduce and apply function met so far, and whether it was fused or why not."""
    return FusionReport(list(_entries.values()))
