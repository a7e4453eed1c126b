"""Layers with DGL's constructor arguments, call form, shapes and `state_dict` keys.

They take a `Graph` or a `DGLGraph`. Unlike DGL's, they accept nodes without in-edges by default.
"""

from ._attention import BiaffineAttention, DotGatConv, EdgeGATConv, GATConv, GATv2Conv
from ._convolutions import APPNPConv, GINConv, GraphConv, SAGEConv
from ._edge_conv import EdgeConv
from ._edge_features import GatedGCNConv, GINEConv, NNConv
from ._hetero import HeteroGraphConv
from ._physical import CFConv, EGNNConv, MeshGraphNetBlock
from ._pna import PNAConv
from ._pooling import GlobalAttentionPooling
from ._potentials import PaiNN, SchNet
from ._transformer import TransformerConv
from ._typed import HGTConv, RelGraphConv

__all__ = [
    "APPNPConv",
    "BiaffineAttention",
    "CFConv",
    "DotGatConv",
    "EGNNConv",
    "EdgeConv",
    "EdgeGATConv",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GINEConv",
    "GatedGCNConv",
    "GlobalAttentionPooling",
    "GraphConv",
    "HGTConv",
    "HeteroGraphConv",
    "MeshGraphNetBlock",
    "NNConv",
    "PNAConv",
    "PaiNN",
    "RelGraphConv",
    "SAGEConv",
    "SchNet",
    "TransformerConv",
]
