"""`dgl.nn`, with DGL's arguments and `state_dict` keys."""

# ruff: noqa: F401

from types import ModuleType as _Module

from .._eager import eager_methods as _eager_methods
from ..ops import edge_softmax
from ._convolutions import (
    AGNNConv,
    AtomicConv,
    EGATConv,
    GatedGraphConv,
    GMMConv,
    GroupRevRes,
    RadialPooling,
)
from ._dense import DenseChebConv, DenseGraphConv, DenseSAGEConv
from ._metapath import MetaPath2Vec
from ._parts import (
    EdgePredictor,
    HeteroEmbedding,
    HeteroLinear,
    Identity,
    JumpingKnowledge,
    KNNGraph,
    RadiusGraph,
    SegmentedKNNGraph,
    Sequential,
    TransE,
    TransR,
    WeightBasis,
    bmm_maybe_select,
    matmul_maybe_select,
)
from ._pooling import AvgPooling, MaxPooling, Set2Set, SortPooling, SumPooling, WeightAndSum
from ._propagation import ChebConv, EdgeWeightNorm, GCN2Conv, LabelPropagation, SGConv, TAGConv
from ._sets import (
    InducedSetAttentionBlock,
    MultiHeadAttention,
    PMALayer,
    SetAttentionBlock,
    SetTransformerDecoder,
    SetTransformerEncoder,
)
from ._shared import (
    APPNPConv,
    CFConv,
    DotGatConv,
    EdgeConv,
    EdgeGATConv,
    EGNNConv,
    GATConv,
    GatedGCNConv,
    GATv2Conv,
    GINConv,
    GINEConv,
    GlobalAttentionPooling,
    GraphConv,
    HeteroGraphConv,
    HGTConv,
    NNConv,
    PNAConv,
    RelGraphConv,
    SAGEConv,
    ShiftedSoftplus,
    TypedLinear,
    get_aggregate_fn,
)

__all__ = [k for k, own in list(globals().items()) if k[0] != "_" and not isinstance(own, _Module)]
for _layer in map(globals().get, __all__):
    if isinstance(_layer, type) and _layer.__module__.startswith(__name__):
        _eager_methods(_layer, "forward")
