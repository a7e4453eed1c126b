"""A graph without its fields: DGL's numbering of types, over the engine's structure."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor

from .._bridge import CPU
from .._graph import Graph, Triple, build_structure
from ._errors import DGLError, translated

Pair = tuple[Tensor, Tensor]


class Schema:
    """Node types, and relations as (source's number, name, destination's number).

    A block lists its `sources` source types first, and then its destination types.
    """

    def __init__(
        self, ntypes: Sequence[str], relations: Sequence[tuple[int, str, int]], sources: int | None
    ) -> None:
        self.ntypes, self.relations, self.sources = tuple(ntypes), tuple(relations), sources
        self.is_block = sources is not None
        # Each relation's source type and destination type.
        self.kinds = [(src, dst) for src, _, dst in relations]
        self.canonical = [(ntypes[src], name, ntypes[dst]) for src, name, dst in relations]
        senders, receivers = ({own[end] for own in self.kinds} for end in (0, 1))
        self.is_unibipartite = self.is_block or not senders & receivers
        if sources is not None:
            receivers = set(range(sources, len(ntypes)))
        both = not self.is_unibipartite
        self.src_ids = {name: i for i, name in enumerate(ntypes) if both or i not in receivers}
        self.dst_ids = {name: i for i, name in enumerate(ntypes) if both or i in receivers}
        # The engine's names, which differ between the two sides of a block.
        self.keys = [
            name if sources is None else name + ("_src" if i < sources else "_dst")
            for i, name in enumerate(ntypes)
        ]
        self.triples = [(self.keys[src], name, self.keys[dst]) for src, name, dst in relations]
        names = [name for _, name, _ in relations]
        self._numbers: dict[Any, int] = {name: i for i, name in enumerate(self.canonical)}
        self._numbers |= {name: i for i, name in enumerate(names) if names.count(name) == 1}
        if len(relations) == 1:
            self._numbers[None] = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return schema_of, (self.ntypes, self.relations, self.sources)

    def relation(self, etype: Any) -> int:
        number = self._numbers.get(tuple(etype) if isinstance(etype, list) else etype)
        if number is not None:
            return number
        if etype is None:
            raise DGLError(f"Edge type name must be specified, since there are {self.canonical}.")
        if any(name == etype for _, name, _ in self.relations):
            raise DGLError(
                f'Edge type "{etype}" is ambiguous; use its (source, name, destination).'
            )
        raise DGLError(f'Edge type "{etype}" does not exist; there are {self.canonical}.')

    def node_type(self, ntype: str | None) -> int:
        if ntype is None:
            if len(self.ntypes) != 1:
                raise DGLError(f"Node type name must be specified, since there are {self.ntypes}.")
            return 0
        if self.is_unibipartite and isinstance(ntype, str) and ntype[:4] in ("SRC/", "DST/"):
            return self.side(ntype[4:], ntype[0] == "S")
        number = self.src_ids.get(ntype, self.dst_ids.get(ntype))
        if number is None:
            raise DGLError(f'Node type "{ntype}" does not exist; there are {self.ntypes}.')
        return number

    def side(self, ntype: str | None, is_source: bool) -> int:
        known, side = (self.src_ids, "SRC") if is_source else (self.dst_ids, "DST")
        if ntype is None and len(known) == 1:
            return next(iter(known.values()))
        if ntype is None:
            raise DGLError(f"{side} node type name must be specified, among {list(known)}.")
        if ntype not in known:
            raise DGLError(f'{side} node type "{ntype}" does not exist; there are {list(known)}.')
        return known[ntype]


@lru_cache(maxsize=1024)
def schema_of(
    ntypes: tuple[str, ...], relations: tuple[tuple[int, str, int], ...], sources: int | None = None
) -> Schema:
    return Schema(ntypes, relations, sources)


def named_schema(ntypes: Sequence[str], etypes: Sequence[Triple]) -> Schema:
    relations = tuple((ntypes.index(src), name, ntypes.index(dst)) for src, name, dst in etypes)
    return schema_of(tuple(ntypes), relations, None)


def block_schema(
    sources: Sequence[str], targets: Sequence[str], etypes: Sequence[Triple]
) -> Schema:
    first = len(sources)
    relations = tuple((sources.index(s), name, first + targets.index(d)) for s, name, d in etypes)
    return schema_of((*sources, *targets), relations, first)


HOMOGENEOUS = named_schema(["_N"], [("_N", "_E", "_N")])


def spans(starts: Tensor, counts: Tensor) -> Pair:
    """The positions in each span, one span after the other, and the span that each is in."""
    owners = torch.repeat_interleave(counts)
    shifts = starts - (counts.cumsum(0) - counts)
    return torch.arange(len(owners), device=starts.device) + shifts[owners], owners


class Topology:
    """It never changes, so graphs share it, and with it what the engine has prepared."""

    def __init__(
        self,
        schema: Schema,
        counts: list[int],
        sizes: list[int],
        idtype: torch.dtype,
        device: torch.device,
    ) -> None:
        """The caller sets `graph` or `structure`, and the other is made when it is needed."""
        self.schema, self.idtype, self.device = schema, idtype, device
        self.counts, self.sizes = counts, sizes
        self._known: dict[Any, Any] = {}

    @staticmethod
    def of(schema: Schema, graph: Graph, idtype: torch.dtype, device: torch.device) -> "Topology":
        counts = [graph._counts[key] for key in schema.keys]
        sizes = [graph._relations[name][1] for name in schema.triples]
        new = Topology(schema, counts, sizes, idtype, device)
        new.graph = graph
        return new

    @staticmethod
    def build(
        schema: Schema,
        counts: Sequence[int],
        edges: Sequence[Pair],
        idtype: torch.dtype,
        device: torch.device,
    ) -> "Topology":
        if idtype is torch.int32 and max(counts, default=0) >= 2**31:
            raise DGLError(f"{max(counts)} nodes do not fit int32 ids; use int64.")
        new = Topology(schema, list(counts), [src.numel() for src, _ in edges], idtype, device)
        with translated:
            nodes = dict(zip(schema.keys, counts))
            new.structure = build_structure(nodes, dict(zip(schema.triples, edges)))
        return new

    def rebuilt(
        self,
        edges: Sequence[Pair] | None = None,
        counts: Sequence[int] | None = None,
        schema: Schema | None = None,
    ) -> "Topology":
        """With these parts replaced."""
        return Topology.build(
            schema or self.schema,
            self.counts if counts is None else counts,
            self.all_ends() if edges is None else edges,
            self.idtype,
            self.device,
        )

    def around(self, structure: Any) -> "Topology":
        """For a structure that the engine has derived from this one."""
        graph = Graph(structure, self.schema.is_block)
        return Topology.of(self.schema, graph, self.idtype, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        edges = [self.relation(r).edges() for r in range(len(self.sizes))]
        # A tensor says where the graph is, so that it follows `torch.load`'s `map_location`.
        return _unpickled, (self.schema, self.counts, edges, self.arange(0))

    def __deepcopy__(self, memo: Any) -> "Topology":
        return self

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.structure, self.schema.is_block)

    @cached_property
    def structure(self) -> Any:
        """The engine's, with exactly these types in this order."""
        return self.rebuilt().structure if self.graph._is_slice else self.graph._structure

    def relation(self, number: int) -> Graph:
        """Always the same object, by which traced values know their edges."""
        if len(self.sizes) == 1:
            return self.graph
        if number not in self._known:
            self._known[number] = self.graph[self.schema.triples[number]]
        return self._known[number]

    def slice(self, number: int) -> "Topology":
        """One relation, with its source type and then its destination type."""
        if ("slice", number) not in self._known:
            src, name, dst = self.schema.canonical[number]
            if self.schema.is_block:
                schema = block_schema([src], [dst], [(src, name, dst)])
            else:
                schema = named_schema(list(dict.fromkeys((src, dst))), [(src, name, dst)])
            part = Topology.of(schema, self.relation(number), self.idtype, self.device)
            if len(self.sizes) == 1 and schema is not self.schema:
                part.structure = part.rebuilt().structure
            self._known["slice", number] = part
        return self._known["slice", number]

    def ends(self, number: int) -> Pair:
        """A relation's sources and destinations as `int64`, which must not be changed."""
        if ("ends", number) not in self._known:
            with torch.inference_mode(False):
                self._known["ends", number] = self.relation(number).edges(device=self.device)
        return self._known["ends", number]

    def all_ends(self) -> list[Pair]:
        return [self.ends(number) for number in range(len(self.sizes))]

    def degrees(self, number: int, end: int) -> Tensor:
        """`end` is 0 for the sources' out-degrees, and 1 for the destinations' in-degrees."""
        graph = self.relation(number)
        return (graph.in_degrees if end else graph.out_degrees)(device=self.device)

    def adjacency(self, number: int, end: int) -> Pair:
        """Where each node's edges start, with their end last; and the edges by node and id."""
        if ("adjacency", number, end) not in self._known:
            with torch.inference_mode(False):
                starts = torch.nn.functional.pad(self.degrees(number, end).cumsum(0), (1, 0))
                order = self.ends(number)[end].argsort(stable=True)
            self._known["adjacency", number, end] = starts, order
        return self._known["adjacency", number, end]

    def incident(self, number: int, end: int, nodes: Tensor) -> Pair:
        """The edges of each node in turn, and the position of each one's node in `nodes`."""
        starts, order = self.adjacency(number, end)
        first = starts[nodes]
        places, owners = spans(first, starts[nodes + 1] - first)
        return order[places], owners

    def between(self, number: int, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The edges sorted by their ends, and for each pair its first place there and its count."""
        width = max(self.counts[self.schema.relations[number][2]], 1)
        if ("pairs", number) not in self._known:
            with torch.inference_mode(False):
                own = self.ends(number)
                self._known["pairs", number] = (own[0] * width + own[1]).sort(stable=True)
        (keys, order), wanted = self._known["pairs", number], src * width + dst
        first = torch.searchsorted(keys, wanted)
        return order, first, torch.searchsorted(keys, wanted, right=True) - first

    def moved(self, idtype: torch.dtype, device: torch.device) -> "Topology":
        if device == CPU != self.device:
            # A forked loader must be able to read the edges without the GPU.
            edges = [self.relation(number).edges() for number in range(len(self.sizes))]
            return Topology.build(self.schema, self.counts, edges, idtype, device)
        new = Topology.of(self.schema, self.graph, idtype, device)
        new._known = {key: own for key, own in self._known.items() if isinstance(key, int)}
        if "structure" in vars(self):
            new.structure = self.structure
        return new

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, dtype=self.idtype, device=self.device)


def _unpickled(schema: Schema, counts: list[int], edges: list[Pair], like: Tensor) -> Topology:
    return Topology.build(schema, counts, edges, like.dtype, like.device)


def first_seen(ids: Tensor) -> Tensor:
    """The distinct ids, in the order of their first appearance."""
    distinct, places = ids.unique(return_inverse=True)
    positions = torch.arange(len(ids), device=ids.device)
    first = torch.full_like(distinct, len(ids)).scatter_reduce(0, places, positions, "amin")
    return distinct[first.argsort()]


def renumbered(ids: Tensor, kept: Tensor, count: int) -> Tensor:
    """The position of each id in `kept`, or -1. All are below `count`."""
    places = torch.full((count,), -1, device=ids.device)
    places[kept] = torch.arange(len(kept), device=ids.device)
    return places[ids]
