"""Keeps what was prepared from a tensor for as long as that tensor lives and is unchanged."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ._compiling import is_compiling

Prepared = TypeVar("Prepared")
_MOST_FORMS = 16
_known, _known_by_value = WeakIdKeyDictionary(), WeakIdKeyDictionary()


def _state(tensor: Tensor) -> Any:
    """A tensor made in inference mode has no version, so its values are compared."""
    if tensor.is_inference():
        return tensor.clone()
    return tensor._version, tensor.data_ptr(), tensor.shape, tensor.stride()


def _is_unchanged(tensor: Tensor, state: Any) -> bool:
    return torch.equal(tensor, state) if isinstance(state, Tensor) else _state(tensor) == state


def _forms(tensor: Tensor, known: Any, state: Callable[[Tensor], Any]) -> dict[Hashable, Any]:
    entry = known.get(tensor)
    if entry is None or not _is_unchanged(tensor, entry[0]) or len(entry[1]) > _MOST_FORMS:
        entry = known[tensor] = (state(tensor), {})
    return entry[1]


def forms_of(tensor: Tensor) -> dict[Hashable, Any]:
    return _forms(tensor, _known, _state)


def forms_by_value(tensor: Tensor) -> dict[Hashable, Any]:
    """For a tensor from compiled code, which writes to its buffers without a new version."""
    return _forms(tensor, _known_by_value, Tensor.clone)


def remember(tensor: Tensor, form: Hashable, make: Callable[[], Prepared]) -> Prepared:
    """`make` must not give `tensor` or a view of it, which would then never be freed."""
    if is_compiling():
        return _remember_outside_compiler(tensor, form, make)
    forms = forms_of(tensor)
    if form not in forms:
        with torch.inference_mode(False), torch.no_grad():
            forms[form] = make()
    return forms[form]


_remember_outside_compiler = torch._disable_dynamo(remember)
