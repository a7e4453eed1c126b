"""`dgl.nn`, with DGL's arguments and `state_dict` keys."""

# ruff: noqa: F401

from types import ModuleType as _Module

from ..ops import edge_softmax
from ._convolutions import AGNNConv, AtomicConv, EGATConv, GatedGraphConv, GMMConv, RadialPooling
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
)

__all__ = [k for k, own in list(globals().items()) if k[0] != "_" and not isinstance(own, _Module)]
