"""PyG's layers, with its arguments, calls, defaults and `state_dict` keys. PyG is not needed.

Layers that get the same `edge_index` tensor share one prepared graph, which lives as long as that
tensor, and is made again if the tensor is changed in place.
"""

from ._attention import GATConv, GATv2Conv, TransformerConv
from ._convolutions import GCNConv, GINConv, GINEConv, RGCNConv, SAGEConv
from ._networks import EdgeConv, PNAConv

__all__ = [
    "EdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "PNAConv",
    "RGCNConv",
    "SAGEConv",
    "TransformerConv",
]
