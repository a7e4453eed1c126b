"""Layers with DGL's constructor arguments, call form, shapes and `state_dict` keys.

They take a `Graph` or a `DGLGraph`. Unlike DGL's, they accept nodes without in-edges by default.
"""

from ._attention import BiaffineAttention, DotGatConv, GATConv, GATv2Conv
from ._edge_conv import EdgeConv
from ._edge_features import GatedGCNConv, GINEConv, NNConv
from ._physical import CFConv, EGNNConv, MeshGraphNetBlock
from ._pna import PNAConv
from ._pooling import GlobalAttentionPooling

__all__ = [
    "BiaffineAttention",
    "CFConv",
    "DotGatConv",
    "EGNNConv",
    "EdgeConv",
    "GATConv",
    "GATv2Conv",
    "GINEConv",
    "GatedGCNConv",
    "GlobalAttentionPooling",
    "MeshGraphNetBlock",
    "NNConv",
    "PNAConv",
]
