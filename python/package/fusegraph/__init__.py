"""Fused message passing for PyTorch, on the CPU and on CUDA."""

from . import _libraries, _native, geometry, nn, ops, pyg, sample
from ._accelerate import accelerate
from ._convert import batch, from_dgl, from_edge_index, graph, heterograph
from ._files import load_graphs, save_graphs
from ._graph import Graph
from ._libraries import from_networkx, from_pyg, from_scipy, to_networkx, to_pyg, to_scipy
from ._readout import (
    broadcast_edges,
    broadcast_nodes,
    max_nodes,
    mean_nodes,
    readout_edges,
    readout_nodes,
    softmax_edges,
    softmax_nodes,
    sum_nodes,
)
from ._trace.report import FusionEntry, FusionReport, UnfusedWarning
from ._transforms import (
    add_self_loop,
    edge_subgraph,
    in_subgraph,
    node_subgraph,
    remove_self_loop,
    reverse,
    to_bidirected,
    to_block,
    to_homogeneous,
    to_simple,
    unbatch,
)

__version__: str = _native.VERSION
__all__ = [
    "FusionEntry",
    "FusionReport",
    "Graph",
    "UnfusedWarning",
    "accelerate",
    "add_self_loop",
    "batch",
    "broadcast_edges",
    "broadcast_nodes",
    "edge_subgraph",
    "from_dgl",
    "from_edge_index",
    "from_networkx",
    "from_pyg",
    "from_scipy",
    "geometry",
    "graph",
    "heterograph",
    "in_subgraph",
    "load_graphs",
    "max_nodes",
    "mean_nodes",
    "nn",
    "node_subgraph",
    "ops",
    "pyg",
    "readout_edges",
    "readout_nodes",
    "remove_self_loop",
    "reverse",
    "sample",
    "save_graphs",
    "softmax_edges",
    "softmax_nodes",
    "sum_nodes",
    "to_bidirected",
    "to_block",
    "to_homogeneous",
    "to_networkx",
    "to_pyg",
    "to_scipy",
    "to_simple",
    "unbatch",
]

_libraries.install()
