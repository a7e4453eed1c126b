"""Keeps what was prepared from a tensor for as long as that tensor lives and is unchanged."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

Prepared = TypeVar("Prepared")
_MOST_FORMS = 16
_known = WeakIdKeyDictionary()


def _state(tensor: Tensor) -> Any:
    """A tensor made in inference mode has no version, so its values are compared."""
    if tensor.is_inference():
        return tensor.clone()
    return tensor._version, tensor.data_ptr(), tensor.shape, tensor.stride()


def _is_unchanged(tensor: Tensor, state: Any) -> bool:
    return torch.equal(tensor, state) if isinstance(state, Tensor) else _state(tensor) == state


def forms_of(tensor: Tensor) -> dict[Hashable, Any]:
    entry = _known.get(tensor)
    if entry is None or not _is_unchanged(tensor, entry[0]) or len(entry[1]) > _MOST_FORMS:
        entry = _known[tensor] = (_state(tensor), {})
    return entry[1]


def remember(tensor: Tensor, form: Hashable, make: Callable[[], Prepared]) -> Prepared:
    """`make` must not give `tensor` or a view of it, which would then never be freed."""
    forms = forms_of(tensor)
    if form not in forms:
        with torch.inference_mode(False), torch.no_grad():
            forms[form] = make()
    return forms[form]
