"""What a stand-in stands for: a tensor with a row for each edge, which may not be computed yet.

A value that outlives its function is frozen. It then has a copy of each tensor that it reads, and
turns to the copy if the tensor has been changed in place.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._axes import LEAVES
from .._expr import Expr, e
from .._graph import Graph
from .._printing import steps_of
from .._shapes import Shape, shape_of
from . import lowering
from .forms import Form, form_of

plainly = torch._C.DisableTorchFunction
"""Within it, PyTorch hands no operation to a trace."""
NARROW = 16
"""Rows of up to so many numbers are cheaper to keep than to compute twice."""
_MOST_STEPS = 64
_copies: weakref.WeakValueDictionary[tuple[int, ...], Tensor] = weakref.WeakValueDictionary()


class Kept(NamedTuple):
    tensor: Tensor
    state: tuple[int, int]
    copy: Tensor


def _state(tensor: Tensor) -> tuple[int, int]:
    return tensor._version, tensor.data_ptr()


def _copied(tensor: Tensor) -> Tensor:
    """With a history and a version, whatever the modes are."""
    if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False), torch.enable_grad():
        return tensor.clone()


def _keep(tensor: Tensor) -> Kept:
    """An optimizer may change a parameter through `data`, which no version shows, so its copy is
    read from the start. So is that of a tensor without a version."""
    if tensor.is_inference():
        with torch.inference_mode(False):
            copy = tensor.clone()
        return Kept(copy, _state(copy), copy)
    state = _state(tensor)
    if isinstance(tensor if tensor._base is None else tensor._base, nn.Parameter):
        copy = _copied(tensor)
        vars(copy)["_origin"] = (*state, tensor.shape, tensor.stride())
        return Kept(copy, _state(copy), copy)
    key = (id(tensor), *state, tensor.requires_grad)
    known = _copies.get(key)
    if known is None or vars(known)["_of"]() is not tensor:
        known = _copies[key] = _copied(tensor)
        vars(known)["_of"] = weakref.ref(tensor)
    return Kept(tensor, state, known)


class Value:
    """`at` is 0, or in a mailbox the position of the axis of neighbours, which has size 1 here."""

    __slots__ = (
        "__weakref__",
        "_expr",
        "_form",
        "_rows",
        "at",
        "base",
        "device",
        "dtype",
        "end",
        "graph",
        "handles",
        "is_inlined",
        "is_spent",
        "is_stored",
        "kept",
        "root",
        "shape",
        "sources",
        "tracked",
    )

    def __init__(
        self, graph: Graph, expr: Expr, dtype: torch.dtype, device: torch.device, tracked: bool
    ) -> None:
        self.graph, self._expr, self.shape = (
            graph,
            expr,
            getattr(expr, "_shape", None) or shape_of(expr),
        )
        self.dtype, self.device, self.tracked = dtype, device, tracked
        self._rows: Tensor | None = None
        self._form: Form | None = None
        self.at = 0
        # "u" or "v" if these are the ids of the edges' sources or destinations.
        self.end: str | None = None
        # For a view, the value that it views and how, and the first of that chain.
        self.base: tuple[Value, Callable[[Tensor], Tensor]] | None = None
        self.root: Value | None = None
        # The stand-ins of this value and of its views.
        self.handles: list[weakref.ref[Any]] = []
        self.kept: dict[int, Kept] | None = None
        # The frozen values whose expressions are part of this one.
        self.sources: Sequence[Value] = ()
        self.is_stored = self.is_spent = self.is_inlined = False

    @staticmethod
    def leaf(graph: Graph, side: str, tensor: Tensor) -> "Value":
        tracked = tensor.requires_grad
        if tracked and side != "e" and not torch.is_grad_enabled():
            tensor, tracked = tensor.detach(), False
        expr = Expr(side, (), (tensor,))
        expr._shape = tuple(tensor.shape)[1:]
        value = Value(graph, expr, tensor.dtype, tensor.device, tracked)
        if side == "e":
            value._rows = tensor
        return value

    @property
    def is_computed(self) -> bool:
        return self._rows is not None or (self.root is not None and self.root._rows is not None)

    @property
    def expr(self) -> Expr:
        if self._rows is None and self.is_computed:
            self.rows()
        elif self.kept and any(_state(own.tensor) != own.state for own in self.kept.values()):
            kept = self.kept
            self._expr = lowering.substituted(self._expr, lambda tensor: kept[id(tensor)].copy)
            copies = (own.copy for own in kept.values())
            self.kept = {id(copy): Kept(copy, _state(copy), copy) for copy in copies}
        return self._expr

    def form(self) -> Form | None:
        expr = self.expr
        if self._form is None or self._form.expr is not expr:
            self._form = form_of(expr)
        return self._form

    def leaf_tensor(self) -> tuple[str, Tensor] | None:
        expr = self.expr
        return (expr._name, expr._tensors[0]) if expr._name in LEAVES else None

    def as_floats(self, dtype: torch.dtype | None = None) -> Expr:
        """The expression over tensors of `dtype`, by default of one type that the engine takes."""
        expr = self.expr
        if dtype is None:
            dtype = self.working_type() or torch.get_default_dtype()
        if self.dtype is not dtype:
            expr = lowering.substituted(expr, lambda tensor: tensor.to(dtype))
        if self.tracked and not torch.is_grad_enabled():
            expr = lowering.substituted(expr, Tensor.detach)
        return expr

    def working_type(self) -> torch.dtype | None:
        """A comparison is declared as `bool`, but computed in the type of what it compares."""
        if self.dtype.is_floating_point:
            return self.dtype
        found = (own.dtype for own in lowering.tensors_of(self.expr))
        return next((dtype for dtype in found if dtype.is_floating_point), None)

    def compute(self, expr: Expr) -> Tensor:
        if expr._name in ("u", "v") and not self.dtype.is_floating_point:
            ids = self.graph.edges(device=self.device)[expr._name == "v"]
            return expr._tensors[0].index_select(0, ids)
        dtype = self.dtype if self.dtype.is_floating_point else torch.get_default_dtype()
        rows = lowering.edge_rows(self.graph, lowering.anchored(expr, dtype, self.device))
        # Backward reads the weights of a softmax, but the caller may change these rows in place.
        is_saved = rows.requires_grad and lowering._bare(expr)._name == lowering.SOFTMAX
        return rows.to(self.dtype, copy=is_saved)

    def rows(self) -> Tensor:
        """Computes the tensor once, with the history that it would have had when it was written."""
        if self._rows is None:
            with plainly(), torch.inference_mode(False), torch.set_grad_enabled(self.tracked):
                base = self.base
                rows = self.compute(self.expr) if base is None else base[1](base[0].rows())
            self._rows, self._expr, self.kept, self.sources = rows, e(rows), None, ()
            self._form = None
        return self._rows

    def use(self) -> "Value":
        """Call before the expression becomes part of another. What has run already is computed
        and kept now, if that is cheaper than running it in every later call."""
        if self.is_spent and self.kept is not None and not self.is_computed:
            if math.prod(self.shape) <= NARROW or lowering.has_product(self._expr):
                self.rows()
        return self

    def inherit(self, operands: Sequence["Value"]) -> "Value":
        frozen = [own for own in operands if own.kept is not None or own.sources]
        if frozen:
            found = {id(own): own for first in frozen for own in (first, *first.sources)}
            self.sources = list(found.values())
            for own in frozen:
                own.is_inlined = True
        return self

    def spend(self) -> None:
        """Notes that the expression has gone into a call of the engine."""
        for own in (self, *self.sources):
            if own._rows is None:
                own.is_spent = own.is_inlined = True

    def freeze(self) -> None:
        """Makes the value independent of later changes, by copies or by computing it."""
        if self.kept is not None or self.is_computed:
            return
        known = {key: own for source in self.sources for key, own in (source.kept or {}).items()}
        known = {key: own for key, own in known.items() if _state(own.tensor) == own.state}
        form = self._form if self._form and self._form.expr is self._expr else None
        if form is None:
            steps = [(step._name, step._tensors) for step in steps_of(self._expr)]
        else:
            steps = [(s[0], s[2] and [form.tensors[i] for i in s[2]]) for s in form.template.steps]
        new = [own[0] for name, own in steps if name == "e" and id(own[0]) not in known]
        widest = max((math.prod(tensor.shape[1:]) for tensor in new), default=0)
        # Force fields differentiate with respect to their edges' vectors.
        is_vector = self.shape == (3,) and self.tracked
        if is_vector or len(steps) > _MOST_STEPS or widest > max(NARROW, math.prod(self.shape) - 1):
            self.rows()
            return
        reads = {id(tensor): tensor for _, own in steps for tensor in own}
        kept = {key: known.get(key) or _keep(tensor) for key, tensor in reads.items()}
        if form is not None:
            self._form = form.template.build([kept[id(own)].tensor for own in form.tensors])
            self._expr = self._form.expr
        elif any(own.tensor is not reads[key] for key, own in kept.items()):
            self._expr = lowering.substituted(self._expr, lambda tensor: kept[id(tensor)].tensor)
        self.kept = {id(own.tensor): own for own in kept.values()}
        if self.base is not None:
            self.base[0].freeze()

    def store(self) -> None:
        """For a value that becomes a field of a graph."""
        with plainly():
            self.freeze()
        (self.root or self).is_stored = True

    def with_shape(self, rows: int) -> Shape:
        return (rows, *self.shape)
