"""Fused message passing for PyTorch, on the CPU and on CUDA."""

from . import nn, ops, sample
from ._convert import batch, from_dgl, from_edge_index, graph, heterograph
from ._files import load_graphs, save_graphs
from ._graph import Graph

__all__ = [
    "Graph",
    "batch",
    "from_dgl",
    "from_edge_index",
    "graph",
    "heterograph",
    "load_graphs",
    "nn",
    "ops",
    "sample",
    "save_graphs",
]
