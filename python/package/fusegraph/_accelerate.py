"""Fuses the message passing of an existing PyG model."""

import dis
import functools
import inspect
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from ._graph import Graph
from ._memo import forms_of
from ._trace import lowering
from ._trace.report import FusionEntry, FusionReport
from ._trace.standin import StandIn, Trace, handle_of, job_of, real, softmax_of, trace, value_of
from .pyg import _aggregation
from .pyg._edges import graph_of

Function = Callable[..., Any]
_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]


def _softmax(original: Function) -> Function:
    def softmax(
        src: Tensor, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
    ) -> Tensor:
        end = index._value.end if isinstance(index, StandIn) and index.dim() == 1 else None
        if end is None or dim % src.dim():
            return original(src, index, ptr, num_nodes, dim)
        scores = value_of(index._value.graph, src)
        return handle_of(softmax_of(scores, "dst" if end == "v" else "src"))

    return softmax


def _stable(original: Function) -> Function:
    """For a function that derives edges from edges: it gives one tensor for one `edge_index`, so
    that the layers and steps share its graph."""

    def derive(edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if type(edge_index) is not Tensor or edge_index.layout != torch.strided:
            return original(edge_index, *args, **kwargs)
        given = [*args, *kwargs.values()]
        settings = tuple(Tensor if isinstance(own, Tensor) else own for own in given)
        forms, form = forms_of(edge_index), (original, settings, *kwargs)
        has_data, known = Tensor in settings, forms.get(form)
        if known and known[1] != [own._version for own in known[0] if own is not None]:
            known = None
        if known and not has_data:
            return known[0]
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(has_data and torch.is_grad_enabled()),
        ):
            edges, data = original(edge_index, *args, **kwargs)
        if known:
            return known[0][0], data
        if edges is not edge_index:
            kept = (edges, None if has_data else data)
            forms[form] = (kept, [own._version for own in kept if own is not None])
        return edges, data

    return derive


@functools.cache
def _replacements() -> dict[int, Function]:
    from torch_geometric import utils
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    loops = (
        utils.add_self_loops,
        utils.remove_self_loops,
        utils.add_remaining_self_loops,
        gcn_norm,
    )
    return {id(own): _stable(own) for own in loops} | {id(utils.softmax): _softmax(utils.softmax)}


@functools.lru_cache(maxsize=1024)
def _writes_globals(code: CodeType) -> bool:
    return any(step.opname == "STORE_GLOBAL" for step in dis.get_instructions(code))


def _rebound(method: Any) -> Function:
    """The method, with our forms of the PyG functions that it names. Its module is left alone."""
    function, known = getattr(method, "__func__", None), _replacements()
    if not isinstance(function, FunctionType) or _writes_globals(function.__code__):
        return method
    names, cells = function.__globals__, function.__closure__ or ()
    new = {n: known[id(names[n])] for n in function.__code__.co_names if id(names.get(n)) in known}
    try:
        swapped = [
            CellType(known[id(c.cell_contents)]) if id(c.cell_contents) in known else c
            for c in cells
        ]
    except ValueError:  # A cell is still empty.
        return method
    if not new and all(a is b for a, b in zip(cells, swapped)):
        return method
    twin = FunctionType(function.__code__, names | new, None, function.__defaults__, tuple(swapped))
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin.__get__(method.__self__)


@functools.lru_cache(maxsize=1024)
def _parameters(function: Function) -> list[str]:
    """Those after `self`."""
    found = inspect.signature(function).parameters.values()
    return [own.name for own in found if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)][1:]


class _Obstacle(Exception):
    pass


class _Call:
    """One call of `propagate` or `edge_updater`, and the arguments of the methods that it runs."""

    def __init__(
        self, layer: Any, edge_index: Any, size: Any, given: dict[str, Any], methods: list[str]
    ) -> None:
        if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
            raise _Obstacle("a sparse adjacency matrix")
        self.layer, self.edge_index, self.given = layer, edge_index, given
        self.names = {
            name: _parameters(getattr(type(layer), name))[name in ("aggregate", "update") :]
            for name in methods
        }
        # The row of `edge_index` that each suffix names.
        self.rows = {"_j": 0, "_i": 1} if layer.flow == "source_to_target" else {"_j": 1, "_i": 0}
        # The part of a pair, which in the method that PyG generates does not follow the flow.
        entry = "propagate" if "message" in methods else "edge_updater"
        is_generated = getattr(type(layer), entry).__module__.endswith(entry)
        self.parts = {"_j": 0, "_i": 1} if is_generated else self.rows
        self.size = list(size or getattr(edge_index, "sparse_size", lambda: (None, None))())
        for name in (own for names in self.names.values() for own in names):
            if name[-2:] in self.rows and name[:-2] not in ("size", "edge_index"):
                self._count(given.get(name[:-2]), self.rows[name[-2:]])
        first, second = self.size
        if first is None and second is None:
            first = int(edge_index.max()) + 1 if edge_index.numel() else 0
        both: Any = (second if first is None else first, first if second is None else second)
        self.counts = (both[self.rows["_j"]], both[self.rows["_i"]])
        pairs = any(isinstance(own, tuple | list) for own in given.values())
        if pairs and self.parts != self.rows and both[0] != both[1]:
            raise _Obstacle("flow='target_to_source' between two sets of nodes")
        self.graph: Graph = graph_of(edge_index, self.counts, self.rows["_j"] == 1)

    def _count(self, data: Any, row: int) -> None:
        for index, own in enumerate(data) if isinstance(data, tuple | list) else [(row, data)]:
            if isinstance(own, Tensor):
                if self.layer.node_dim not in (0, -own.dim()):
                    raise _Obstacle(f"node_dim={self.layer.node_dim} with {own.dim()} axes")
                if self.size[index] not in (None, len(own)):
                    raise ValueError(f"a tensor has {len(own)} nodes, not {self.size[index]}")
                self.size[index] = len(own)

    def arguments(self, method: str, own: Trace) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name in self.names[method]:
            stem, suffix = (name[:-2], name[-2:]) if name[-2:] in self.rows else (name, None)
            stem, suffix = {"index": ("edge_index", "_i"), "dim_size": ("size", "_i")}.get(
                name, (stem, suffix)
            )
            side = "u" if suffix == "_j" else "v"
            if stem == "edge_index":
                found[name] = (
                    own.ends(side, self.edge_index[self.rows[suffix]])
                    if suffix
                    else self.edge_index
                )
            elif stem == "size":
                found[name] = self.counts[side == "v"] if suffix else self.size
            elif name in ("ptr", "adj_t"):
                found[name] = None
            elif stem in self.given:
                data = self.given[stem]
                if suffix and isinstance(data, tuple | list):
                    data = data[self.parts[suffix]]
                if isinstance(data, Tensor) and suffix:
                    data = own.read(side, data)
                elif (
                    isinstance(data, Tensor)
                    and method != "update"
                    and data.shape[:1] == (own.edges,)
                ):
                    data = own.read("e", data) if data.layout == torch.strided else data
                found[name] = data
        return found

    def aggregated(self, own: Trace) -> Any:
        """The result, or a function that gives it once the trace is over."""
        layer = self.layer
        message = _rebound(layer.message)(**self.arguments("message", own))
        is_usual = type(layer).aggregate.__module__ == "torch_geometric.nn.conv.message_passing"
        is_rows = isinstance(message, Tensor) and message.shape[:1] == (own.edges,)
        if (
            is_usual
            and is_rows
            and message.is_floating_point()
            and layer.node_dim in (0, -message.dim())
        ):
            if _aggregation.names_of(layer.aggr_module):
                return functools.partial(self._reduce, value_of(self.graph, message))
        return real(_rebound(layer.aggregate)(message, **self.arguments("aggregate", own)))

    def _reduce(self, message: Any) -> Tensor:
        def reduce(reducers: list[str]) -> list[Tensor]:
            jobs = [job_of(message, how) for how in reducers]
            lowering.run(jobs)
            return [job.take() for job in jobs]

        return _aggregation.aggregate(self.layer.aggr_module, self.graph, reduce)

    def propagate(self, entry: FusionEntry) -> Any:
        out = trace(entry, self.graph, self.aggregated)
        out = out() if isinstance(out, functools.partial) else out
        return self.layer.update(out, **self.arguments("update", Trace(entry, self.graph, True)))

    def edge_updater(self, entry: FusionEntry) -> Any:
        def update(own: Trace) -> Any:
            return _rebound(self.layer.edge_update)(**self.arguments("edge_update", own))

        return trace(entry, self.graph, update)


class _Method:
    """Takes the place of a layer's method. As an object, it is copied and pickled with it."""

    def __init__(self, layer: Any, name: str, entry: FusionEntry) -> None:
        self.layer, self.name, self.entry = layer, name, entry

    @property
    def __wrapped__(self) -> Function:
        return getattr(type(self.layer), self.name).__get__(self.layer)

    def _check(self) -> None:
        layer = self.layer
        if layer.explain:
            raise _Obstacle("explain=True")
        if any(getattr(layer, name, None) for name in _HOOKS):
            raise _Obstacle("a hook on its message passing")

    @torch._disable_dynamo
    def _pass(self, edge_index: Any, size: Any = None, **given: Any) -> Any:
        methods = (
            ["message", "aggregate", "update"] if self.name == "propagate" else ["edge_update"]
        )
        try:
            self._check()
            call = _Call(self.layer, edge_index, size, given, methods)
        except _Obstacle as obstacle:
            self.entry.calls += 1
            self.entry._refuse(str(obstacle))
            return self.__wrapped__(edge_index, size=size, **real(given))
        return getattr(call, self.name)(self.entry)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.name == "forward":
            return _forward(self.__wrapped__, *args, **kwargs)
        return self._pass(*args, **kwargs)


@torch._disable_dynamo
def _forward(method: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _rebound(method)(*args, **kwargs)


def _overridden(layer: nn.Module, name: str) -> bool:
    """PyG itself gives each class a generated method."""
    found = (vars(kind).get(name) for kind in type(layer).__mro__)
    modules = (own.__module__ for own in found if own is not None)
    return any(not own.endswith((f"_{name}", ".message_passing")) for own in modules)


def accelerate(model: nn.Module) -> FusionReport:
    """Makes each `MessagePassing` layer of a PyG model run its message and aggregation fused.

    The model is changed in place, and keeps its parameters and its `state_dict`. The layers'
    methods are traced anew on each call, so the report tells what was fused once the model has run.
    What cannot be fused runs on a row for each edge, as before, with one `UnfusedWarning`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
    kind = getattr(sys.modules.get("torch_geometric.nn"), "MessagePassing", ())
    entries = []
    for path, layer in model.named_modules():
        if not isinstance(layer, kind):
            continue
        known = vars(layer).get("propagate")
        title = f"{path} ({type(layer).__name__})" if path else type(layer).__name__
        entries.append(known.entry if isinstance(known, _Method) else FusionEntry(title))
        if own := [name for name in ("propagate", "edge_updater") if _overridden(layer, name)]:
            entries[-1].reason = f"its own {own[0]} method"
            continue
        for name in ("propagate", "edge_updater", "forward"):
            if name != "forward" or name not in vars(layer):
                vars(layer)[name] = _Method(layer, name, entries[-1])
    return FusionReport(entries)
