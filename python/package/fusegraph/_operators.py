"""The custom operators that stand for our calls under `torch.compile`. Eager calls bypass them.

An operator takes only tensors, numbers and text. So an expression becomes text, with no line break,
which Inductor would copy into its code. Its sizes and numbers stand beside it, and a
graph becomes its `Source`.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from . import _autograd, _handles, _native
from ._bridge import context, selected
from ._compiling import HAS_OPERATORS
from ._expr import Expr, as_expr
from ._graph import Graph, _indexed
from ._program import translate
from ._shapes import broadcast, shape_of
from ._structure import resolve
from ._types import as_types

_WITH_NUMBER = ("number", "leaky_relu", "layer_norm", "dropout")
_WITH_SIZES = ("reshape", "narrow", "sum_over")
_PER_EDGE = ("edges", "src", "dst")
# A CUDA graph would keep the edges that it was recorded with, so it has to leave these out.
_TAGS = tuple(getattr(torch.Tag, name) for name in ["cudagraph_unsafe"] if hasattr(torch.Tag, name))


class _Writer:
    """Writes expressions as an operator's arguments, in code that the compiler can follow."""

    def __init__(self, source: Tensor) -> None:
        self.lines: list[str] = []
        self.tensors: list[Tensor] = []
        # The graph's source, and then the dropouts' seeds and the lists of types.
        self.others = [source]
        # Neither list may be empty, or PyTorch takes it for one of tensors.
        self.sizes, self.numbers = [0], [0.0]

    def tensor(self, tensor: Tensor) -> int:
        for index, known in enumerate(self.tensors):
            if known is tensor:
                return index
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def step(self, node: Expr) -> int:
        if hasattr(node, "_mark") and node._mark[0] is self:
            return node._mark[1]
        children = ",".join([str(self.step(child)) for child in node._children])
        reads = ",".join([str(self.tensor(own)) for own in node._tensors])
        name, setting, count = node._name, node._setting, 0
        if name == "dropout":
            self.others.append(torch.as_tensor(setting[1], device="cpu"))
            setting = setting[0]
        if name == "lookup":
            self.others.append(setting)
        elif name in _WITH_NUMBER:
            self.numbers.append(float(setting))
        elif name in _WITH_SIZES:
            sizes = [setting] if name == "sum_over" else list(setting)
            self.sizes += sizes
            count = len(sizes)
        node._mark = (self, len(self.lines))
        self.lines.append(f"{name} {children} {reads} {count}")
        return len(self.lines) - 1


def write(task: str, graph: Graph, relations: Sequence[int], roots: Sequence[Expr]) -> Any:
    """A call for `_autograd.run`, and its tensors."""
    source, recipe, counts = graph._source
    writer = _Writer(source)
    ends = ",".join([str(writer.step(as_expr(root))) for root in roots])
    tensors = writer.tensors
    if not tensors:
        raise ValueError("the expression reads no tensor, so it has no type and no device")
    program = ";".join([f"{task} {ends}", *writer.lines])
    # Each relation's number, destinations and edges.
    sizes = [size for number in relations for size in graph._sizes(number)]
    return (program, writer.others, sizes, writer.sizes, writer.numbers, recipe, counts), tensors


def _integers(text: str) -> list[int]:
    return [int(own) for own in text.split(",") if own]


def _read(
    program: str, sizes: Sequence[int], numbers: Sequence[float], tensors: Any, others: Any
) -> tuple[str, list[Expr]]:
    """The task and its expressions. `others` are the seeds and the types."""
    head, *lines = program.split(";")
    next_size, next_number, others = iter(sizes[1:]), iter(numbers[1:]), iter(others)
    steps: list[Expr] = []
    for line in lines:
        name, children, reads, count = line.split(" ")
        setting: Any = None
        if name in _WITH_NUMBER:
            setting = next(next_number)
            setting = (setting, next(others)) if name == "dropout" else setting
        elif name in _WITH_SIZES:
            setting = tuple(next(next_size) for _ in range(int(count)))
            setting = setting[0] if name == "sum_over" else setting
        elif name == "lookup":
            setting = next(others)
        own = [tensors[index] for index in _integers(reads)]
        steps.append(Expr(name, [steps[index] for index in _integers(children)], own, setting))
    task, roots = head.split(" ")
    return task, [steps[index] for index in _integers(roots)]


@lru_cache(maxsize=256)
def _program(
    text: str, sizes: tuple[int, ...], numbers: tuple[float, ...], count: int, others: tuple
) -> _native.Program:
    blanks = [torch.empty(0, device="meta") for _ in range(count)]
    return translate(*_read(text, sizes, numbers, blanks, others), blanks)[0]


def _call(count: int, others: list[Tensor], *settings: Any) -> "_native._Call":
    text, sizes, numbers, recipe, counts, relations = settings
    # A seed has no axes, and each call brings its own.
    seeds = [int(own) for own in others[1:] if not own.dim()]
    fixed = tuple(as_types(own, True) if own.dim() else 0 for own in others[1:])
    make: Any = _program if len(seeds) == len(fixed) else _program.__wrapped__
    program = make(text, tuple(sizes), tuple(numbers), count, fixed)
    return program, resolve(others[0], recipe, counts), relations[::3], seeds


def _apart(results: Sequence[Any], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The compiler takes each result for row-major, and for the only user of its memory."""
    seen, apart = {own.untyped_storage().data_ptr() for own in inputs}, []
    for own in results:
        is_shared = own.untyped_storage().data_ptr() in seen or own.storage_offset()
        apart.append((own.clone() if is_shared else own).contiguous())
        seen.add(own.untyped_storage().data_ptr())
    return apart


def _messages(tensors: list[Tensor], others: list[Tensor], *settings: Any) -> list[Tensor]:
    """The results, and a handle of the recording."""
    call, device = _call(len(tensors), others, *settings[:-2]), tensors[0].device
    with selected(device):
        _autograd.refuse_captured_dropout(call, device)
        place, (autocast, wanted) = context(device), settings[-2:]
        results, recording = _native.run(place, call, tensors, wanted, (autocast, ()))
    return [
        *_apart(results, tensors),
        _handles.anonymous((call, recording) if any(wanted) else None),
    ]


def _messages_shapes(tensors: list[Tensor], others: list[Tensor], *settings: Any) -> list[Tensor]:
    text, sizes, numbers, _, _, relations, autocast, _ = settings
    task, roots = _read(text, sizes, numbers, tensors, others[1:])
    shapes = [shape_of(root) for root in roots]
    tasks = task.removeprefix("many:").split(",")
    if task == "attend":
        shapes = [broadcast(*shapes)]
    floats = [own.dtype for own in tensors if own.is_floating_point()]
    if not floats:
        raise TypeError("the expression reads no floating-point tensor")
    dtype, results = autocast or min(floats, key=lambda own: own.itemsize), []
    for destinations, edges in zip(relations[1::3], relations[2::3], strict=True):
        if isinstance(edges, int) and edges < 0 and any(own in _PER_EDGE for own in tasks):
            edges = torch.library.get_ctx().new_dynamic_size()
        for own, shape in zip(tasks, shapes, strict=True):
            rows = edges if own in _PER_EDGE else destinations
            results.append(tensors[0].new_empty((rows, *shape), dtype=dtype))
    return [*results, torch.empty(1, dtype=torch.int64, device="cpu")]


def _gradients(
    saved: list[Tensor], others: list[Tensor], upstream: list[Tensor], *settings: Any
) -> list[Tensor]:
    """`others` end with the handle of the recording, and `saved` with any results that it reads."""
    (autocast, wanted), device = settings[-2:], saved[0].device
    call, recording = _handles.by_address(others[-1]) or (None, None)
    call = call or _call(len(wanted), others[:-1], *settings[:-2])
    with selected(device):
        mode = (autocast, ())
        found = _autograd.gradients(context(device), call, mode, recording, saved, upstream, wanted)
    pairs = zip(found, saved, wanted)
    found = [torch.zeros_like(own) if new is None else new for new, own, asked in pairs if asked]
    return _apart(found, [*saved, *upstream])


def _gradients_shapes(saved: list[Tensor], _: Any, __: Any, *settings: Any) -> list[Tensor]:
    return [own.new_empty(own.shape) for own, wanted in zip(saved, settings[-1]) if wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, others, *ctx.settings = inputs
    tasks = ctx.settings[0].partition(" ")[0].removeprefix("many:").split(",")
    reads = any(task in ("attend", "src", "dst", "std") for task in tasks)
    ctx.others = len(others)
    ctx.save_for_backward(*others, output[-1], *tensors, *(output[:-1] if reads else ()))


def _backward(ctx: Any, upstream: list[Tensor]) -> tuple[Any, ...]:
    all_saved, count = list(ctx.saved_tensors), ctx.others + 1
    arguments = (all_saved[count:], all_saved[:count], upstream[:-1], *ctx.settings)
    found = iter(torch.ops.fusegraph.gradients(*arguments))
    gradients = [next(found) if wanted else None for wanted in ctx.settings[-1]]
    # PyTorch takes an empty list for one of tensors.
    return gradients, [None] * ctx.others, *[[] if own == [] else None for own in ctx.settings]


def _structure(
    source: Tensor,
    recipe: str,
    counts: list[int],
    what: str,
    sizes: list[int],
    device: torch.device,
) -> Tensor:
    """A relation's edges, its degrees at one end, or whether every destination has an edge."""
    structure, number = resolve(source, recipe, counts), sizes[0]
    if what == "reaches all":
        return torch.tensor(int(not structure.has_unreached(number)), device=device)
    device = _indexed(device)
    with selected(device):
        if what == "edges":
            return torch.stack(structure.edges(context(device), number))
        return structure.degrees(context(device), number, what == "in")


def _structure_shape(*arguments: Any) -> Tensor:
    *_, (_, *shape), device = arguments
    is_open = [isinstance(size, int) and size < 0 for size in shape]
    new = torch.library.get_ctx().new_dynamic_size
    shape = [new() if own else size for own, size in zip(is_open, shape, strict=True)]
    return torch.empty(shape, dtype=torch.int64, device=device)


def _define(name: str, schema: str, kernel: Any, shapes: Any) -> None:
    torch.library.define(f"fusegraph::{name}", schema, tags=(*_TAGS, torch.Tag.pt2_compliant_tag))
    torch.library.impl(f"fusegraph::{name}", "CompositeExplicitAutograd", kernel)
    torch.library.register_fake(f"fusegraph::{name}", shapes)  # type: ignore[attr-defined, unused-ignore]


if HAS_OPERATORS:
    _SETTINGS = (
        "str program, SymInt[] sizes, float[] numbers, str recipe, SymInt[] counts, "
        "SymInt[] relations, ScalarType? autocast, bool[] wanted) -> Tensor[]"
    )
    _define(
        "messages", f"(Tensor[] tensors, Tensor[] others, {_SETTINGS}", _messages, _messages_shapes
    )
    _define(
        "gradients",
        f"(Tensor[] saved, Tensor[] others, Tensor[] upstream, {_SETTINGS}",
        _gradients,
        _gradients_shapes,
    )
    _define(
        "structure",
        "(Tensor source, str recipe, SymInt[] counts, str what, SymInt[] sizes, Device device)"
        " -> Tensor",
        _structure,
        _structure_shape,
    )
    torch.library.register_autograd("fusegraph::messages", _backward, setup_context=_save)  # type: ignore[attr-defined, unused-ignore]
