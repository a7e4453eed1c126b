"""Graphs from and to SciPy, NetworkX and PyG, each imported on use; and PyTorch's own hooks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data._utils.collate import default_collate_fn_map

from ._convert import batch, from_edge_index, graph, heterograph
from ._graph import EdgeType, Graph, Table, build_structure
from ._transforms import _checked, unbatch


def from_scipy(matrix: Any, eweight_name: str | None = None) -> Graph:
    """An edge from row `i` to column `j` for each stored entry, with its value as the edge feature
    `eweight_name`. A matrix that is not square gives a bipartite graph."""
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"expected a SciPy sparse matrix or array, not {type(matrix).__name__}")
    entries, (rows, columns) = matrix.tocoo(), matrix.shape
    ends = torch.stack([torch.tensor(entries.row), torch.tensor(entries.col)])
    found = from_edge_index(ends, rows if rows == columns else (rows, columns))
    if eweight_name is not None:
        found.edata[eweight_name] = torch.tensor(entries.data)
    return found


def to_scipy(g: Graph, eweight_name: str | None = None, *, etype: EdgeType | None = None) -> Any:
    """A `coo_array` with a row for each source, and an entry for each edge, in edge order: 1, or
    the edge feature `eweight_name`."""
    from scipy import sparse

    name = _checked(g)._etype(etype)
    src, dst = g.edges(etype=name)
    values = torch.ones(len(src)) if eweight_name is None else g.edge_data(name)[eweight_name]
    if values.numel() != len(src):
        raise ValueError(f"{eweight_name!r} has shape {list(values.shape)}, not one for each edge")
    entries = (values.detach().cpu().reshape(-1).numpy(), (src.numpy(), dst.numpy()))
    return sparse.coo_array(entries, shape=(g.num_nodes(name[0]), g.num_nodes(name[2])))


def stacked(items: Sequence[Mapping[str, Any]], names: Iterable[str]) -> Table:
    """The attributes of NetworkX's nodes or edges as features."""
    table = {}
    for name in names:
        if missing := [index for index, item in enumerate(items) if name not in item]:
            raise KeyError(f"item {missing[0]} has no attribute {name!r}")
        rows = [torch.as_tensor(item[name]) for item in items]
        table[name] = torch.stack(rows) if rows else torch.empty(0)
    return table


def from_networkx(
    nx_graph: Any, node_attrs: Iterable[str] = (), edge_attrs: Iterable[str] = ()
) -> Graph:
    """Nodes are numbered in sorted order, or in the graph's if they cannot be sorted. An undirected
    edge becomes both directions. The named attributes become features."""
    if not hasattr(nx_graph, "is_multigraph") or not hasattr(nx_graph, "to_directed"):
        raise TypeError(f"expected a NetworkX graph, not {type(nx_graph).__name__}")
    try:
        nodes = sorted(nx_graph)
    except TypeError:
        nodes = list(nx_graph)
    number = {node: index for index, node in enumerate(nodes)}
    edges = list(nx_graph.to_directed(as_view=True).edges(data=True))
    ends = [number[edge[0]] for edge in edges], [number[edge[1]] for edge in edges]
    node_data = stacked([nx_graph.nodes[node] for node in nodes], node_attrs)
    edge_data = stacked([edge[2] for edge in edges], edge_attrs)
    return graph(ends, num_nodes=len(nodes))._fill([node_data, edge_data])


def to_networkx(g: Graph, node_attrs: Iterable[str] = (), edge_attrs: Iterable[str] = ()) -> Any:
    """A `MultiDiGraph` of a graph with one node type. Each edge has its number as `id`, and the
    named features become attributes."""
    import networkx

    nodes = {name: _checked(g).ndata[name].detach().cpu() for name in node_attrs}
    edges = {name: _checked(g).edata[name].detach().cpu() for name in edge_attrs}
    found, count = networkx.MultiDiGraph(), _checked(g).num_nodes(g._ntype(None))
    found.add_nodes_from((i, {k: x[i] for k, x in nodes.items()}) for i in range(count))
    pairs = enumerate(zip(*(ids.tolist() for ids in g.edges())))
    found.add_edges_from(
        (*pair, {"id": i} | {k: x[i] for k, x in edges.items()}) for i, pair in pairs
    )
    return found


def _attributes(store: Any, kind: str) -> Table:
    has_rows = getattr(store, f"is_{kind}_attr")
    names = (name for name in store.keys() if name not in ("edge_index", "batch", "ptr"))  # noqa: SIM118
    return {k: store[k] for k in names if isinstance(store[k], Tensor) and has_rows(k)}


def from_pyg(data: Any) -> Graph:
    """A `Data`, a `HeteroData` or a `Batch` of either, sharing its tensors of nodes and of edges.

    What belongs to a whole graph, such as its label, is left out.
    """
    if not hasattr(data, "node_stores"):
        raise TypeError(f"expected PyG's Data, HeteroData or Batch, not {type(data).__name__}")
    is_typed = hasattr(data, "node_types")
    nodes = dict(zip(data.node_types if is_typed else ["_N"], data.node_stores))
    edges = dict(zip(data.edge_types if is_typed else [("_N", "_E", "_N")], data.edge_stores))
    if sparse := [
        name for name, own in edges.items() if "adj_t" in own and "edge_index" not in own
    ]:
        raise ValueError(f"the relation {sparse[0]} has an adj_t, but no edge_index")
    pairs = {name: tuple(own.get("edge_index", ([], []))) for name, own in edges.items()}
    found = heterograph(pairs, {name: own.num_nodes or 0 for name, own in nodes.items()})
    if all("ptr" in own for own in nodes.values()):
        members = [nodes[name].ptr.diff().tolist() for name in found.ntypes]
        ends = {name: pairs[name] for name in found.canonical_etypes}
        found = Graph(build_structure(found._counts, ends, members))
    tables = [_attributes(nodes[name], "node") if name in nodes else {} for name in found.ntypes]
    return found._fill(tables + [_attributes(edges[r], "edge") for r in found.canonical_etypes])


def to_pyg(g: Graph) -> Any:
    """A `Data` with the graph's features, or a `HeteroData` if its types are named, or a `Batch` of
    those. Its edges are on the device of the features."""
    from torch_geometric.data import Batch, Data, HeteroData

    if _checked(g).batch_size > 1:
        return Batch.from_data_list([to_pyg(member) for member in unbatch(g)])
    device = next((rows.device for table in g._tables() for rows in table.values()), "cpu")
    is_plain = g.canonical_etypes == [("_N", "_E", "_N")]
    data = Data() if is_plain else HeteroData()
    for ntype in g.ntypes:
        (data if is_plain else data[ntype]).update(
            g.node_data(ntype) | {"num_nodes": g.num_nodes(ntype)}
        )
    for name in g.canonical_etypes:
        ends = torch.stack(g.edges(etype=name, device=device))
        (data if is_plain else data[name]).update(g.edge_data(name) | {"edge_index": ends})
    return data


def install() -> None:
    """Lets a `DataLoader` batch graphs, and `torch.load` read them with `weights_only`."""
    default_collate_fn_map[Graph] = lambda graphs, collate_fn_map=None: batch(graphs)
    if allow := getattr(torch.serialization, "add_safe_globals", None):
        allow([Graph])
