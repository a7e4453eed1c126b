"""Graphs from and to SciPy, NetworkX and files."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _files
from .._bridge import CPU
from .._graph import Graph
from ._convert import graph, heterograph, to_homogeneous
from ._errors import EID, NTYPE, DGLError
from ._frame import Frame
from ._graph import DGLGraph, make, require_graph
from ._topology import Topology, named_schema


def _weighted(g: DGLGraph, matrix: Any, name: str | None, device: Any) -> DGLGraph:
    if name is not None:
        g.edata[name] = torch.as_tensor(matrix.tocoo().data)
    return g.to(device)


def from_scipy(
    sp_mat: Any, eweight_name: str | None = None, idtype: Any = None, device: Any = None
) -> DGLGraph:
    """An edge from row to column for each stored element of a square matrix."""
    if sp_mat.shape[0] != sp_mat.shape[1]:
        raise DGLError(f"Expect a square matrix, but got shape {sp_mat.shape}.")
    return _weighted(graph(sp_mat, idtype=idtype), sp_mat, eweight_name, device)


def bipartite_from_scipy(
    sp_mat: Any,
    utype: str,
    etype: str,
    vtype: str,
    eweight_name: str | None = None,
    idtype: Any = None,
    device: Any = None,
) -> DGLGraph:
    """Like `from_scipy`, from one node type to another."""
    g = heterograph({(utype, etype, vtype): sp_mat}, idtype=idtype)
    return _weighted(g, sp_mat, eweight_name, device)


def _stacked(items: Sequence[Mapping[str, Any]], name: str) -> Tensor:
    if any(name not in own for own in items):
        raise DGLError(f'Not every node or edge has the attribute "{name}".')
    rows = [torch.as_tensor(own[name]) for own in items]
    return torch.stack(rows) if rows else torch.empty(0)


def from_networkx(
    nx_graph: Any,
    node_attrs: Any = None,
    edge_attrs: Any = None,
    edge_id_attr_name: str | None = None,
    idtype: Any = None,
    device: Any = None,
) -> DGLGraph:
    """Nodes are numbered in sorted order, and an undirected edge goes both ways."""
    import networkx

    if not nx_graph.is_directed() and (edge_attrs or edge_id_attr_name):
        raise DGLError(
            "Expect edge_id_attr_name and edge_attrs to be None for an undirected graph."
        )
    numbered = networkx.convert_node_labels_to_integers(nx_graph, ordering="sorted")
    edges = list((numbered if numbered.is_directed() else numbered.to_directed()).edges(data=True))
    if edge_id_attr_name is not None:
        order = _stacked([own[2] for own in edges], edge_id_attr_name).argsort().tolist()
        edges = [edges[index] for index in order]
    ends = [own[0] for own in edges], [own[1] for own in edges]
    g = graph(ends, num_nodes=len(numbered), idtype=idtype)
    for name in node_attrs or ():
        g.ndata[name] = _stacked([numbered.nodes[node] for node in range(len(numbered))], name)
    for name in edge_attrs or ():
        g.edata[name] = _stacked([own[2] for own in edges], name)
    return g.to(device)


def to_networkx(
    g: DGLGraph,
    node_attrs: Any = None,
    edge_attrs: Any = None,
    ntype_attr: str = "ntype",
    etype_attr: str = "etype",
    eid_attr: str = "id",
) -> Any:
    """A `MultiDiGraph`. With several types, its nodes are numbered type after type."""
    import networkx

    if g.device.type != "cpu":
        raise DGLError("Cannot convert a CUDA graph to networkx. Call g.cpu() first.")
    flat, found = to_homogeneous(g), networkx.MultiDiGraph()

    def attributes(frames: Any, table: Any, names: Any, label: str, kinds: Any) -> Any:
        for kind, row in zip(table[NTYPE].tolist(), table[EID].tolist()):
            present = [name for name in names or () if g.is_homogeneous or name in frames[kind]]
            own = {name: frames[kind].tensor(name)[row] for name in present}
            yield own if g.is_homogeneous else {label: kinds[kind], **own}

    found.add_nodes_from(
        enumerate(attributes(g._node_frames, flat.ndata, node_attrs, ntype_attr, g.ntypes))
    )
    tables = attributes(g._edge_frames, flat.edata, edge_attrs, etype_attr, g.canonical_etypes)
    src, dst = (own.tolist() for own in flat.edges())
    for number, (first, second, own) in enumerate(zip(src, dst, tables)):
        found.add_edge(first, second, **{eid_attr: number}, **own)
    return found


def adopted(own: Graph, idtype: torch.dtype = torch.int64) -> DGLGraph:
    """The engine's graph on the host, with its features."""
    topology = Topology.of(named_schema(own.ntypes, own.canonical_etypes), own, idtype, CPU)
    frames = [Frame(table._rows, dict(table)) for table in own._tables()]
    for table in own._tables():
        table.clear()
    return make(topology, frames[: len(own.ntypes)], frames[len(own.ntypes) :])


def load_graphs(filename: Any, idx_list: Any = None) -> tuple[list[DGLGraph], dict[str, Tensor]]:
    """The graphs of a file, or those in `idx_list`, and all of its labels."""
    if not os.path.exists(filename):
        raise DGLError(f"file {filename} does not exist.")
    try:
        graphs, labels = _files.load_graphs(filename, idx_list)
        if idx_list is not None and labels:
            labels = _files.load_graphs(filename)[1]
    except (ValueError, IndexError) as error:
        raise DGLError(str(error)) from None
    return [adopted(own) for own in graphs], labels


def save_graphs(filename: Any, g_list: Any, labels: Any = None, formats: Any = None) -> None:
    """Writes DGL's binary format, which keeps no batch sizes."""
    if os.path.isdir(filename):
        raise DGLError(f"Filename {filename} is an existing directory.")
    if folder := os.path.dirname(filename):
        os.makedirs(folder, exist_ok=True)
    graphs = []
    for g in map(require_graph, g_list if isinstance(g_list, Sequence) else [g_list]):
        if g.is_block:
            raise DGLError("A block cannot be saved; convert it with dgl.block_to_graph.")
        frames = [*g._node_frames, *g._edge_frames]
        tables = [{k: x.detach() for k, x in frame.tensors().items()} for frame in frames]
        graphs.append(Graph(g._topology.structure)._fill(tables))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*batch")
        _files.save_graphs(filename, graphs, labels)
