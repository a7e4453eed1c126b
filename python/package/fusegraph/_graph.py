"""The graph class."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._bridge import CPU, context, selected
from ._compiling import uses_operators
from ._features import Features
from ._structure import Edges, Source, edges_source, groups, handle_source, resolve
from ._structure import Triple as Triple  # noqa: PLC0414
from ._structure import build_structure as build_structure  # noqa: PLC0414

EdgeType = str | Triple
Table = dict[str, Tensor]
Device = torch.device | str | int
_FIELDS = "_source _counts _batch_size _is_block _relations _node_data _edge_data _is_slice".split()


def _indexed(device: Device) -> torch.device:
    """`device`, with the current GPU's number if it has none."""
    place = torch.device(device)
    unnumbered = place.type == "cuda" and place.index is None
    return torch.device("cuda", torch.cuda.current_device()) if unnumbered else place


class Graph:
    """Typed nodes, relations between them, and features on both. The edges never change.

    Make one with `graph`, `heterograph`, `batch`, `from_dgl`, `from_edge_index` or `load_graphs`.
    An operation runs where its tensors are. Edges that were given on that GPU are sorted there,
    and a `batch` reuses what its members have prepared, so either can be new on every step. Edges
    from the host are sorted there and uploaded on first use, so keep such a graph between steps.
    """

    def __init__(self, structure: _native.Structure, is_block: bool = False) -> None:
        self._structure, self._source = structure, handle_source(structure)
        self._open(structure.nodes(), structure.relations(), structure.batch_size(), is_block)

    def _open(self, nodes: Iterable[Any], sizes: Iterable[Any], members: int, block: bool) -> None:
        self._counts: dict[str, int] = dict(nodes)
        self._batch_size, self._is_block = members, block
        # The number and size of each relation; `graph[etype]` has one of the structure's.
        self._relations: dict[Triple, tuple[int, int]] = {
            name: (number, size) for number, (name, size) in enumerate(sizes)
        }
        self._node_data = {name: Features(name, rows) for name, rows in self._counts.items()}
        self._edge_data = {name: Features(name, own[1]) for name, own in self._relations.items()}
        self._is_slice = False
        self._memberships: dict[str | Triple, Graph] = {}

    @property
    def ntypes(self) -> list[str]:
        """The node types."""
        return list(self._counts)

    @property
    def etypes(self) -> list[str]:
        """The names of the relations."""
        return [name for _, name, _ in self._relations]

    @property
    def canonical_etypes(self) -> list[Triple]:
        """(source type, name, destination type) of each relation."""
        return list(self._relations)

    @property
    def is_block(self) -> bool:
        """Whether this was a DGL block, whose destinations are its first sources."""
        return self._is_block

    @property
    def batch_size(self) -> int:
        """The number of members; 1 for a graph that is no batch."""
        return self._batch_size

    @property
    def ndata(self) -> Table:
        """The features of the one node type."""
        return self.node_data()

    @property
    def edata(self) -> Table:
        """The features of the one relation."""
        return self.edge_data()

    def node_data(self, ntype: str | None = None) -> Table:
        """The features of a node type, as a dictionary that takes tensors with a row for each."""
        return self._node_data[self._ntype(ntype)]

    def edge_data(self, etype: EdgeType | None = None) -> Table:
        """The features of a relation, as a dictionary that takes tensors with a row for each."""
        return self._edge_data[self._etype(etype)]

    def num_nodes(self, ntype: str | None = None) -> int:
        """The number of nodes of one type, or of all."""
        return sum(self._counts.values()) if ntype is None else self._counts[self._ntype(ntype)]

    def num_edges(self, etype: EdgeType | None = None) -> int:
        """The number of edges in one relation, or in all."""
        if etype is None:
            return sum(size for _, size in self._relations.values())
        return self._relations[self._etype(etype)][1]

    def num_src_nodes(self) -> int:
        """The number of sources of the one relation."""
        return self._counts[self._etype(None)[0]]

    def num_dst_nodes(self) -> int:
        """The number of destinations of the one relation."""
        return self._counts[self._etype(None)[2]]

    def edges(
        self, *, etype: EdgeType | None = None, device: Device = CPU
    ) -> tuple[Tensor, Tensor]:
        """The sources and the destinations in edge order, on `device`."""
        if uses_operators():
            src, dst = self._by_operator("edges", etype, device).unbind()
            return src, dst
        place = _indexed(device)
        with selected(place):
            src, dst = self._structure.edges(context(place), self._number(etype))
        return src, dst

    def in_degrees(self, *, etype: EdgeType | None = None, device: Device = CPU) -> Tensor:
        """The number of edges into each destination, on `device`."""
        return self._degrees(etype, True, device)

    def out_degrees(self, *, etype: EdgeType | None = None, device: Device = CPU) -> Tensor:
        """The number of edges out of each source, on `device`."""
        return self._degrees(etype, False, device)

    def batch_num_nodes(self, ntype: str | None = None) -> Tensor:
        """The nodes of one type in each member, on the CPU."""
        return torch.tensor(self._structure.batch_num_nodes(self._ntype(ntype)), device=CPU)

    def batch_num_edges(self, etype: EdgeType | None = None) -> Tensor:
        """The edges of one relation in each member, on the CPU."""
        return torch.tensor(self._structure.batch_num_edges(self._number(etype)), device=CPU)

    def to(self, device: Device, non_blocking: bool = False) -> "Graph":
        """The same structure, with every feature on `device`."""
        return self._map(lambda rows: rows.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Graph":
        """The same structure, with every feature in pinned memory. A `DataLoader` calls this."""
        return self._map(lambda rows: rows.pin_memory())

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Graph":
        moved = copy.copy(self)
        moved._node_data = {name: own._map(change) for name, own in self._node_data.items()}
        moved._edge_data = {name: own._map(change) for name, own in self._edge_data.items()}
        return moved

    def __getitem__(self, etype: EdgeType) -> "Graph":
        """One relation and its node types, with features and prepared forms shared."""
        name, part = self._etype(etype), self.__copy__()
        ends = [ntype for ntype in self._counts if ntype in (name[0], name[2])]
        part._counts = {ntype: self._counts[ntype] for ntype in ends}
        part._node_data = {ntype: self._node_data[ntype] for ntype in ends}
        part._relations = {name: self._relations[name]}
        part._edge_data = {name: self._edge_data[name]}
        part._is_slice = True
        return part

    def __repr__(self) -> str:
        edges = {name: size for name, (_, size) in self._relations.items()}
        parts = [f"num_nodes={self._counts}", f"num_edges={edges}"]
        parts += [f"batch_size={self.batch_size}"] * (self.batch_size > 1)
        tables: Any = {"ndata": self._node_data, "edata": self._edge_data}
        for kind, own in tables.items():
            texts = {name: table._describe() for name, table in own.items() if table}
            if texts and len(own) == 1:
                parts.append(f"{kind}={texts.popitem()[1]}")
            elif texts:
                parts.append(f"{kind}={{{', '.join(f'{k!r}: {x}' for k, x in texts.items())}}}")
        return f"Graph({', '.join(parts)})"

    def __copy__(self) -> "Graph":
        twin = object.__new__(type(self))
        if uses_operators():
            # The compiler cannot copy a `__dict__`.
            for name in [
                *_FIELDS,
                "_memberships",
                *["_structure"] * (type(self) is not TracedGraph),
            ]:
                setattr(twin, name, getattr(self, name))
        else:
            vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> tuple[Any, ...]:
        return self._parts(), self._is_block, [dict(table) for table in self._tables()]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        parts, is_block, tables = state
        Graph.__init__(self, build_structure(*parts), is_block)
        self._fill(tables)

    def _parts(self) -> tuple[Any, ...]:
        """The arguments of `build_structure`."""
        edges = {name: self.edges(etype=name) for name in self._relations}
        members = [self._structure.batch_num_nodes(ntype) for ntype in self._counts]
        return self._counts, edges, members if self.batch_size > 1 else None

    def _own_structure(self) -> _native.Structure:
        """A structure that has this graph's types and no others."""
        return build_structure(*self._parts()) if self._is_slice else self._structure

    def _tables(self) -> list[Features]:
        return [*self._node_data.values(), *self._edge_data.values()]

    def _fill(self, tables: Sequence[Table]) -> "Graph":
        for own, table in zip(self._tables(), tables, strict=True):
            own.update(table)
        return self

    def _degrees(self, etype: EdgeType | None, incoming: bool, device: Device) -> Tensor:
        if uses_operators():
            return self._by_operator("in" if incoming else "out", etype, device)
        place = _indexed(device)
        with selected(place):
            return self._structure.degrees(context(place), self._number(etype), incoming)

    def _by_operator(self, what: str, etype: EdgeType | None, device: Device) -> Tensor:
        name = self._etype(etype)
        (number, size), counts = self._relations[name], self._counts
        shape = {"edges": [2, size], "in": [counts[name[2]]], "out": [counts[name[0]]]}
        sizes = [number, *shape.get(what, [])]
        return torch.ops.fusegraph.structure(*self._source, what, sizes, torch.device(device))

    def _sizes(self, number: int) -> list[int]:
        """A relation's number, destinations and edges."""
        name = next(iter([name for name, own in self._relations.items() if own[0] == number]))
        return [number, self._counts[name[2]], self._relations[name][1]]

    def _membership(self, ntype: str | None = None) -> "Graph":
        """The graph whose edge `i` goes from node `i` of the type to its batch member."""
        ntype = self._ntype(ntype)
        if uses_operators():
            count = self._counts[ntype]
            if self._source[1] != "handle":
                return grouping(self._source[0].new_zeros(count, dtype=torch.int64), 1)
            nodes = {"member": self._batch_size, "node": count}
            source = (self._source[0], f"members {ntype}", ())
            return TracedGraph(source, nodes, {("node", "in", "member"): count})
        if ntype not in self._memberships:
            members = torch.repeat_interleave(self.batch_num_nodes(ntype))
            self._memberships[ntype] = grouping(members, self.batch_size)
        return self._memberships[ntype]

    def _has_unreached(self) -> bool:
        return self._structure.has_unreached(self._number(None))

    def _number(self, etype: EdgeType | None) -> int:
        return self._relations[self._etype(etype)][0]

    def _ntype(self, ntype: str | None) -> str:
        if ntype is None:
            if len(self._counts) != 1:
                raise ValueError(f"the graph has the node types {self.ntypes}; name one")
            return next(iter(self._counts))
        if ntype not in self._counts:
            raise KeyError(f"no node type {ntype!r}; there are {self.ntypes}")
        return ntype

    def _etype(self, etype: EdgeType | None) -> Triple:
        if etype is None and len(self._relations) == 1:
            return next(iter(self._relations))
        if isinstance(etype, tuple) and etype in self._relations:
            return etype
        found = [name for name in self._relations if etype is None or etype == name[1]]
        if len(found) == 1:
            return found[0]
        if found or etype is None:
            raise ValueError(f"the graph has the relations {found}; name one, as in graph[etype]")
        raise KeyError(f"no relation {etype!r}; there are {self.canonical_etypes}")


class TracedGraph(Graph):
    """A graph that comes into being in a compiled function. A size of -1 is not known there."""

    def __init__(
        self, source: Source, nodes: Mapping[str, int], sizes: Mapping[Triple, int]
    ) -> None:
        self._source = source
        self._open(nodes.items(), sizes.items(), 1, False)

    def __getattr__(self, name: str) -> Any:
        """Makes the structure once the graph has left that function."""
        if name != "_structure":
            raise AttributeError(name)
        return _named_structure(self)

    def __reduce_ex__(self, _: Any) -> Any:
        return object.__new__, (Graph,), self.__getstate__()


@torch._disable_dynamo
def _named_structure(graph: TracedGraph) -> _native.Structure:
    """The relations keep their numbers, so a slice gets empty ones in place of the others."""
    numbered, device = Graph(resolve(*graph._source)), graph._source[0].device
    names = {number: name for name, (number, _) in graph._relations.items()}
    ntype, none = next(iter(graph._counts)), torch.empty(0, dtype=torch.int64, device=device)
    edges = {
        names.get(number, (ntype, f"#{number}", ntype)): (
            numbered.edges(etype=own, device=device) if number in names else (none, none)
        )
        for number, own in enumerate(numbered.canonical_etypes)
    }
    graph._structure = build_structure(graph._counts, edges)
    return graph._structure


def from_edges(nodes: Mapping[str, int], edges: Edges) -> Graph:
    if uses_operators() and edges:
        sizes = {name: pair[0].shape[0] for name, pair in edges.items()}
        return TracedGraph(edges_source(nodes, edges), nodes, sizes)
    return Graph(build_structure(nodes, edges))


def grouping(ids: Tensor, count: int) -> Graph:
    """The graph whose edge `i` goes from item `i` to the one of `count` groups that it is in."""
    return from_edges(*groups(ids, count))
