"""New graphs from old ones. The engine makes the structure, and the features follow here."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._bridge import CPU, context
from ._convert import Ids, _ids, graph
from ._graph import EdgeType, Graph, Table

ID, TYPE = "_ID", "_TYPE"
NodeIds = Ids | Mapping[str, Ids]


def _checked(g: object) -> Graph:
    if not isinstance(g, Graph):
        raise TypeError(f"expected a fusegraph.Graph, not {type(g).__name__}")
    return g


def gathered(table: Mapping[str, Tensor], ids: Tensor | None) -> Table:
    if ids is None:
        return dict(table)
    return {name: rows.index_select(0, ids.to(rows.device)) for name, rows in table.items()}


def _follow(tables: Sequence[Table], former: Sequence[Tensor | None], mark: bool) -> list[Table]:
    return [
        gathered(table, ids) | ({ID: ids} if mark and ids is not None else {})
        for table, ids in zip(tables, former, strict=True)
    ]


def _transformed(
    g: Graph, name: str, ids: Sequence[Tensor | None] = (), mark: bool = True
) -> Graph:
    structure, former = _native.transform(context(CPU), _checked(g)._own_structure(), name, ids)
    return Graph(structure)._fill(_follow(g._tables(), former, mark))


def _positions(ids: Ids, count: int) -> Tensor:
    if isinstance(ids, Tensor) and ids.dtype == torch.bool:
        if ids.shape != (count,):
            raise ValueError(f"a mask of shape {list(ids.shape)} does not fit {count} items")
        return ids.nonzero().squeeze(1).cpu()
    return _ids(ids).cpu()


def _by_type(g: Graph, nodes: NodeIds) -> list[Tensor | None]:
    named: Any = nodes.items() if isinstance(nodes, Mapping) else [(None, nodes)]
    given = {_checked(g)._ntype(ntype): ids for ntype, ids in named}
    return [_positions(given[t], g.num_nodes(t)) if t in given else None for t in g.ntypes]


def add_self_loop(g: Graph) -> Graph:
    """Appends a loop for each node, even one that has a loop, to every relation within one node
    type. As in DGL, the new edges' features are 1."""
    looped = Graph(
        _native.transform(context(CPU), _checked(g)._own_structure(), "add_self_loop", ())[0]
    )
    tables = [dict(table) for table in g._tables()]
    for name, table in zip(g.canonical_etypes, tables[len(g.ntypes) :]):
        if added := looped.num_edges(name) - g.num_edges(name):
            table |= {k: torch.cat([x, x.new_ones(added, *x.shape[1:])]) for k, x in table.items()}
    return looped._fill(tables)


def remove_self_loop(g: Graph) -> Graph:
    """Removes the edges from a node to itself."""
    return _transformed(g, "remove_self_loop", mark=False)


def reverse(g: Graph) -> Graph:
    """Every edge turned round, keeping its id and features."""
    return _transformed(g, "reverse")


def to_bidirected(g: Graph) -> Graph:
    """Each relation within one node type with both directions of its edges, once each, ordered by
    source and destination. Their edge features are dropped."""
    both = Graph(
        _native.transform(context(CPU), _checked(g)._own_structure(), "to_bidirected", ())[0]
    )
    edges = [{} if name[0] == name[2] else g.edge_data(name) for name in g.canonical_etypes]
    return both._fill([*g._node_data.values(), *edges])


def to_simple(g: Graph) -> Graph:
    """Merges repeated edges, ordered by source and destination. The edge feature `count` says how
    many each stands for, and is the only one."""
    structure, maps = _native.to_simple(context(CPU), _checked(g)._own_structure())
    return Graph(structure)._fill(
        [*g._node_data.values(), *({"count": m.bincount()} for m in maps)]
    )


def node_subgraph(g: Graph, nodes: NodeIds) -> Graph:
    """The given nodes, in that order, and the edges between them. `_ID` holds the former ids.

    Nodes are ids or a mask, and with several types a dictionary of those.
    """
    return _transformed(g, "node_subgraph", _by_type(g, nodes))


def in_subgraph(g: Graph, nodes: NodeIds) -> Graph:
    """All nodes, and the edges into the given ones, with their former ids in `_ID`."""
    return _transformed(g, "in_subgraph", _by_type(g, nodes))


def edge_subgraph(
    g: Graph, edges: Ids | Mapping[EdgeType, Ids], *, relabel_nodes: bool = True
) -> Graph:
    """The given edges, in that order. Unless `relabel_nodes` is false, only their ends are kept,
    numbered by first appearance. `_ID` holds the former ids."""
    named: Any = edges.items() if isinstance(edges, Mapping) else [(None, edges)]
    given = {_checked(g)._etype(etype): ids for etype, ids in named}
    ids = [_positions(given[r], g.num_edges(r)) if r in given else None for r in g.canonical_etypes]
    chosen = _transformed(g, "edge_subgraph", ids)
    return _transformed(chosen, "compact") if relabel_nodes else chosen


def to_block(g: Graph, dst_nodes: NodeIds | None = None) -> Graph:
    """The block of all edges into `dst_nodes`, by default the nodes that have one. Node type `T`
    becomes `T_src` and `T_dst`, and `_ID` holds the former ids."""
    ids = None if dst_nodes is None else _by_type(g, dst_nodes)
    structure, former = _native.to_block(context(CPU), _checked(g)._own_structure(), ids)
    tables = [*g._node_data.values(), *g._tables()]
    return Graph(structure, is_block=True)._fill(_follow(tables, former, True))


def origins(counts: Sequence[int], device: torch.device) -> Table:
    """The type of each item, where the types follow one another, and its id within that type."""
    sizes = torch.tensor(counts, dtype=torch.int64, device=device)
    types = torch.repeat_interleave(sizes, output_size=sum(counts))
    return {
        TYPE: types,
        ID: torch.arange(len(types), device=device) - (sizes.cumsum(0) - sizes)[types],
    }


def _merged(tables: Sequence[Table], counts: Sequence[int]) -> Table:
    def form(rows: Tensor | None) -> object:
        return rows is not None and (rows.shape[1:], rows.dtype, rows.device)

    first = tables[0] if tables else {}
    names = [k for k, x in first.items() if all(form(own.get(k)) == form(x) for own in tables)]
    return {name: torch.cat([own[name] for own in tables]) for name in names} | origins(counts, CPU)


def to_homogeneous(g: Graph) -> Graph:
    """All nodes as one type and all edges as one relation, type after type. `_TYPE` and `_ID` say
    what each was. Features that every type has in the same form are kept."""
    counts, names = list(_checked(g)._counts.values()), g.canonical_etypes
    first = dict(zip(g.ntypes, accumulate([0, *counts])))
    ends = [
        torch.stack(g.edges(etype=r)) + torch.tensor([[first[r[0]]], [first[r[2]]]]) for r in names
    ]
    src, dst = torch.cat([torch.empty(2, 0, dtype=torch.int64), *ends], 1)
    nodes = _merged(list(g._node_data.values()), counts)
    edges = _merged(list(g._edge_data.values()), [g.num_edges(name) for name in names])
    return graph((src, dst), num_nodes=sum(counts))._fill([nodes, edges])


def unbatch(g: Graph) -> list[Graph]:
    """The members of a batch, with their features."""
    members = _native.unbatch(context(CPU), _checked(g)._own_structure())
    parts: list[list[Table]] = [[] for _ in members]
    for index, table in enumerate(g._tables()):
        if index < len(g.ntypes):
            sizes, rows = g.batch_num_nodes(g.ntypes[index]).tolist(), dict(table)
        else:
            ids: list[Any] = [former[index] for _, former in members]
            sizes, rows = [len(own) for own in ids], gathered(table, torch.cat(ids))
        pieces = {name: own.split(sizes) for name, own in rows.items()}
        for member, tables in enumerate(parts):
            tables.append({name: own[member] for name, own in pieces.items()})
    return [Graph(structure)._fill(tables) for (structure, _), tables in zip(members, parts)]
