"""The layers of `fusegraph.nn`, with DGL's defaults and errors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch.nn import init

from ... import nn
from ..._expr import Expr, e
from ..._graph import Graph
from ..._trace import lowering
from ..._trace.standin import on_edges, real
from ...nn import _hetero, _physical, _typed
from .._errors import DGLError, translated
from .._report import entry_of

Layer = TypeVar("Layer", bound=type)
_GAT_WEIGHTS = "fc fc_src fc_dst attn attn_l attn_r fc_edge attn_edge res_fc"
_STRICT = "allow_zero_in_degree"


def on_rows(forward: Callable[..., Any]) -> Callable[..., Any]:
    """An argument may be an edge field that is still an expression."""

    @functools.wraps(forward)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        return forward(self, *real(args), **real(kwargs))

    return wrapper


def as_in_dgl(layer: Layer) -> Layer:
    """A bad setting is a `DGLError`, and so by default is a node without in-edges."""
    own: Any = layer
    build, signature = own.__init__, inspect.signature(own.__init__)
    names = list(signature.parameters)

    @functools.wraps(build)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if _STRICT in names[1 + len(args) :]:
            kwargs.setdefault(_STRICT, False)
        signature.bind(self, *args, **kwargs)
        with translated:
            build(self, *args, **kwargs)

    given = signature.parameters.values()
    shown = [each.replace(default=False) if each.name == _STRICT else each for each in given]
    __init__.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    own.__init__, own.forward, own._error = __init__, on_rows(own.forward), DGLError
    return layer


def _reset_gat(self: Any) -> None:
    """In DGL's order, so that a seed gives its weights."""
    named = dict(self.named_parameters())
    for name in _GAT_WEIGHTS.split():
        if (weight := named.get(name, named.get(f"{name}.weight"))) is not None:
            init.xavier_normal_(weight, init.calculate_gain("relu"))
        if (bias := named.get(f"{name}.bias")) is not None:
            init.zeros_(bias)
    if "bias" in named:
        init.zeros_(named["bias"])


def _adapted(base: type, **more: Any) -> Any:
    return as_in_dgl(
        type(base.__name__, (base,), {"__module__": __name__, "__doc__": base.__doc__, **more})
    )


APPNPConv = _adapted(nn.APPNPConv)
CFConv = _adapted(nn.CFConv)
DotGatConv = _adapted(nn.DotGatConv)
EGNNConv = _adapted(nn.EGNNConv)
EdgeConv = _adapted(nn.EdgeConv)
EdgeGATConv = _adapted(nn.EdgeGATConv, _reset_gat=_reset_gat)
GATConv = _adapted(nn.GATConv, _reset_gat=_reset_gat)
GATv2Conv = _adapted(nn.GATv2Conv, _reset_gat=_reset_gat)
GINConv = _adapted(nn.GINConv)
GINEConv = _adapted(nn.GINEConv)
GatedGCNConv = _adapted(nn.GatedGCNConv)
GlobalAttentionPooling = _adapted(nn.GlobalAttentionPooling)
GraphConv = _adapted(nn.GraphConv)
HGTConv = _adapted(nn.HGTConv)
PNAConv = _adapted(nn.PNAConv)
RelGraphConv = _adapted(nn.RelGraphConv)
SAGEConv = _adapted(nn.SAGEConv)
ShiftedSoftplus = _physical.ShiftedSoftplus
TypedLinear = _typed.TypedLinear


@as_in_dgl
class NNConv(nn.NNConv):
    """`edge_func` is traced, so it may be any function of a tensor."""

    def _on_edges(self, graph: Graph, efeat: Tensor) -> Expr:
        value = on_edges(entry_of(self.edge_func), graph, self.edge_func, e(efeat))
        return lowering.plain(graph, value.as_floats())


class HeteroGraphConv(nn.HeteroGraphConv):
    __doc__ = nn.HeteroGraphConv.__doc__

    def __init__(self, mods: Any, aggregate: Any = "sum") -> None:
        with translated:
            super().__init__(mods, aggregate)
        self.mod_dict = mods


def get_aggregate_fn(agg: str) -> Callable[[list[Tensor], str], Tensor | None]:
    """The function by which `HeteroGraphConv` combines a node type's results under this name."""
    if agg not in _hetero.CROSS:
        raise DGLError(f"The aggregator must be one of {', '.join(_hetero.CROSS)}, not {agg!r}.")
    return functools.partial(_combine, agg)


def _combine(agg: str, inputs: list[Tensor], dsttype: str) -> Tensor | None:
    return _hetero.CROSS[agg](inputs) if inputs else None
