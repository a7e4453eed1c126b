"""Reuses the trace of a simple function while nothing that it reads has changed its form.

What is kept are expressions without their tensors. Each call puts in the fields and the weights as
they are then, so only a function that computed nothing itself is kept.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._trace.forms import Form, Recipe
from .._trace.guards import guard
from .._trace.kinds import tensors_in
from .._trace.standin import StandIn
from .._trace.values import Value

Read = tuple[str, Any]
"""A side, or "m" for the mailbox, and a field's name."""
_MOST = 512
_reads: dict[Hashable, Sequence[Read] | None] = {}
_results: dict[Hashable, Any] = {}


class _Watch(TorchFunctionMode):
    """Notices when a function gets anything but stand-ins from PyTorch."""

    is_symbolic = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = func(*args, **(kwargs or {}))
        if not isinstance(found, torch.dtype | torch.device):
            tensors = tensors_in([found])
            self.is_symbolic &= bool(tensors) and all(isinstance(own, StandIn) for own in tensors)
        return found


class Replay:
    """One call of a function. `read` gives the value of a field, and `names` are all fields."""

    def __init__(self, function: Any, names: Hashable, read: Callable[[str, Any], Value]) -> None:
        self.function, self._read, self._key = function, read, None
        self.values: list[Value] = []
        self.tensors: list[Tensor] = []
        if (found := guard(function)) is not None and not torch._C._is_any_autocast_enabled():
            modes = torch.is_grad_enabled(), torch.get_default_dtype()
            self._key, self._outer = (found[0], names, modes), found[1]

    def _signature(self, reads: Sequence[Read]) -> Hashable:
        """Also lists the values that are read, and all tensors."""
        self.values, tensors = [self._read(*own) for own in reads], list(self._outer)
        parts: list[Any] = [self._key, *reads]
        for value in self.values:
            if (form := value.form()) is None:
                return None
            parts += (form.template, value.dtype, value.tracked)
            tensors += form.tensors
        self.tensors, ids = tensors, list(map(id, tensors))
        parts += [(ids.index(id(own)), own.dtype, own.device, own.requires_grad) for own in tensors]
        return tuple(parts)

    def known(self) -> Any:
        """What `keep` was given for the same forms, or `None`."""
        reads = None if self._key is None else _reads.get(self._key)
        return None if reads is None else _results.get(self._signature(reads))

    def call(self, batch: Any) -> Any:
        if self._key is None or _reads.get(self._key, ()) is None:
            self._key = None
            return self.function(batch)
        with _Watch() as watch:
            result = self.function(batch)
        if not watch.is_symbolic:
            self._store(None)
        return result

    def _store(self, reads: Sequence[Read] | None) -> None:
        if len(_reads) + len(_results) > 2 * _MOST:
            _reads.clear()
            _results.clear()
        _reads[self._key] = reads
        self._key = None

    def recipe(self, form: Form | None) -> Recipe:
        """Raises `LookupError` unless the expression can be made again from what is read."""
        found, outer = Recipe.of(form, self.tensors), set(map(id, self._outer))
        if form is None or found is None:
            raise LookupError
        # A tensor from outside may have had a row for each node or edge by chance.
        for name, _, reads, *_ in form.template.steps:
            if name in ("u", "v", "e") and id(form.tensors[reads[0]]) in outer:
                raise LookupError
        return found

    def keep(self, fields: Mapping[str, Any], describe: Callable[[], Any]) -> None:
        """After `call`. `fields` has the mappings that it read, and `describe` uses `recipe`."""
        if self._key is None:
            return
        if any(own.changed for own in fields.values()):
            return self._store(None)
        reads = [(side, name) for side, own in fields.items() for name in own.taken]
        if (signature := self._signature(reads)) is None:
            return
        try:
            _results[signature] = describe()
        except LookupError:
            self._store(None)
        else:
            self._store(reads)
