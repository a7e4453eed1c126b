"""DGL's top level, and the functions of it that are also methods of a graph."""

# ruff: noqa: F401

from types import ModuleType
from typing import Any, NoReturn

from . import _errors, ops, sampling
from ._algebra import (
    adj_product_graph,
    adj_sum_graph,
    khop_adj,
    khop_graph,
    knn_graph,
    laplacian_lambda_max,
    metapath_reachable_graph,
    radius_graph,
    random_walk_pe,
    segmented_knn_graph,
)
from ._batch import batch, merge, slice_batch, unbatch
from ._convert import (
    block_to_graph,
    create_block,
    graph,
    heterograph,
    rand_bipartite,
    rand_graph,
    to_heterogeneous,
    to_homogeneous,
)
from ._eager import eager_functions, eager_methods
from ._errors import ALL, EID, ETYPE, NID, NTYPE, DGLError
from ._graph import DGLGraph
from ._libraries import (
    bipartite_from_scipy,
    from_networkx,
    from_scipy,
    load_graphs,
    save_graphs,
    to_networkx,
)
from ._readout import (
    broadcast_edges,
    broadcast_nodes,
    max_edges,
    max_nodes,
    mean_edges,
    mean_nodes,
    readout_edges,
    readout_nodes,
    softmax_edges,
    softmax_nodes,
    sum_edges,
    sum_nodes,
    topk_edges,
    topk_nodes,
)
from ._subgraphs import (
    compact_graphs,
    edge_subgraph,
    edge_type_subgraph,
    in_subgraph,
    khop_in_subgraph,
    khop_out_subgraph,
    node_subgraph,
    node_type_subgraph,
    out_subgraph,
    to_block,
)
from ._transforms import (
    add_edges,
    add_nodes,
    add_reverse_edges,
    add_self_loop,
    line_graph,
    norm_by_dst,
    remove_edges,
    remove_nodes,
    remove_self_loop,
    reorder_graph,
    reverse,
    to_bfloat16,
    to_bidirected,
    to_double,
    to_float,
    to_half,
    to_simple,
    to_simple_graph,
)
from ._traversal import (
    bfs_edges_generator,
    bfs_nodes_generator,
    dfs_edges_generator,
    dfs_labeled_edges_generator,
    prop_edges,
    prop_edges_dfs,
    prop_nodes,
    prop_nodes_bfs,
    prop_nodes_topo,
    topological_nodes_generator,
)
from ._views import Data
from .backend import backend_name
from .random import seed
from .transforms import *
from .utils import apply_each

DGLHeteroGraph = DGLGraph
copy_u, copy_v, u_add_v, u_sub_v, u_mul_v, u_div_v, u_dot_v = map(
    ops.on_nodes, "copy_u copy_v u_add_v u_sub_v u_mul_v u_div_v u_dot_v".split()
)


def use_libxsmm(flag: bool) -> None:
    """Does nothing, since the engine has its own kernels."""


def is_libxsmm_enabled() -> bool:
    """Never."""
    return False


def _refusal(name: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise _errors.unsupported(f"DGLGraph.{name}")

    return refuse


_METHODS = """add_self_loop edge_subgraph edge_type_subgraph in_subgraph khop_in_subgraph
    khop_out_subgraph line_graph node_type_subgraph out_subgraph remove_self_loop reorder_graph
    reverse to_networkx to_simple""".split()
_ABSENT = """get_edge_storage get_node_storage sample_etype_neighbors sample_labors
    sample_neighbors_biased sample_neighbors_fused shared_memory to_cugraph""".split()
for _name, _method in {
    "subgraph": node_subgraph,
    **{own: globals()[own] for own in _METHODS},
    **{own: _refusal(own) for own in _ABSENT},
    **{
        own: getattr(sampling, own)
        for own in ("global_uniform_negative_sampling", "sample_neighbors", "select_topk")
    },
}.items():
    setattr(DGLGraph, _name, _method)

_HELPERS = (Any, Data, ModuleType, NoReturn, eager_functions, eager_methods)
__all__ = [
    name
    for name, own in list(globals().items())
    if name[0] != "_" and not isinstance(own, ModuleType) and own not in _HELPERS
]
eager_functions(globals())
eager_methods(Data, "__getitem__", "__setitem__")
for _layer in DGLGraph.__mro__[:-2]:
    eager_methods(_layer)
eager_methods(DGLGraph, "__getitem__", "to", "batch_num_nodes", "batch_num_edges")
