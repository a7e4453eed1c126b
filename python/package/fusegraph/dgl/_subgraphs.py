"""Subgraphs and blocks. Their fields are gathered when they are read."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._bridge import CPU, context
from ._errors import EID, NID, DGLError, translated
from ._frame import Frame
from ._graph import DGLGraph, make
from ._topology import Topology, block_schema, first_seen, named_schema, renumbered

Chosen = Sequence[Tensor | None]


def by_type(g: DGLGraph, of_edges: bool, given: Any, name: str) -> list[Tensor]:
    """Checked `int64` ids for each node type or relation, from ids, masks or a dictionary."""
    counts = g._topology.sizes if of_edges else g._topology.counts
    if not isinstance(given, Mapping):
        if len(counts) > 1:
            raise DGLError(f'With several types, "{name}" must be a dictionary of IDs by type.')
        given = {None: given}
    found = [torch.empty(0, dtype=torch.int64, device=g.device)] * len(counts)
    for kind, ids in given.items():
        number = g.get_etype_id(kind) if of_edges else g.get_ntype_id(kind)
        if isinstance(ids, Tensor) and ids.dtype is torch.bool:
            if ids.shape != (counts[number],):
                raise DGLError(f"A mask of shape {list(ids.shape)} does not fit {counts[number]}.")
            found[number] = ids.nonzero().squeeze(1).to(g.device)
        else:
            found[number] = g._ids(of_edges, number, ids, name)
    return found


def followed(g: DGLGraph, frames: Sequence[Frame], ids: Chosen, field: str | None) -> list[Frame]:
    own = [None if each is None else each.to(g.device, g.idtype) for each in ids]
    return [frame.subframe(each, field) for frame, each in zip(frames, own)]


def transformed(old: Topology, name: str, ids: Sequence[Tensor] = ()) -> tuple[Topology, Chosen]:
    """One of the engine's transforms, and the former ids by node type and then by relation."""
    with translated:
        on_host = [own.cpu() for own in ids]
        structure, former = _native.transform(context(CPU), old.structure, name, on_host)
    return old.around(structure), former


def _selected(
    g: DGLGraph, topology: Topology, nodes: Chosen, edges: Chosen, store_ids: bool, device: Any
) -> DGLGraph:
    field = NID if store_ids else None
    frames = followed(g, g._node_frames, nodes, field), followed(g, g._edge_frames, edges, field)
    return make(topology, *frames).to(device)


def _refuse_block(g: DGLGraph) -> None:
    if g.is_block:
        raise DGLError("Extracting a subgraph from a block graph is not allowed.")


def with_edges(
    g: DGLGraph, edges: Sequence[Tensor], relabel: bool, store_ids: bool = True, device: Any = None
) -> DGLGraph:
    """The edges with these checked ids."""
    old, kinds = g._topology, len(g._node_frames)
    ends = [(src[own], dst[own]) for (src, dst), own in zip(old.all_ends(), edges)]
    topology = old.rebuilt(ends)
    nodes: Chosen = [None] * kinds
    if relabel:
        _refuse_block(g)
        topology, nodes = transformed(topology, "compact")
    return _selected(g, topology, nodes[:kinds], edges, store_ids, device)


def node_subgraph(
    graph: DGLGraph,
    nodes: Any,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """The given nodes, in that order, and the edges between them."""
    _refuse_block(graph)
    ids = by_type(graph, False, nodes, "nodes")
    topology, former = transformed(graph._topology, "node_subgraph", ids)
    edges: Any = [own.to(graph.device) for own in former[len(ids) :] if own is not None]
    if not relabel_nodes:
        return with_edges(graph, edges, False, store_ids, output_device)
    return _selected(graph, topology, ids, edges, store_ids, output_device)


def edge_subgraph(
    graph: DGLGraph,
    edges: Any,
    *,
    relabel_nodes: bool = True,
    store_ids: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """The given edges, in that order, and unless `relabel_nodes` is false only their ends."""
    ids = by_type(graph, True, edges, "edges")
    return with_edges(graph, ids, relabel_nodes, store_ids, output_device)


def incident_edges(g: DGLGraph, end: int, nodes: Sequence[Tensor]) -> list[Tensor]:
    """By relation, the edges out of those nodes for `end` 0, or into them."""
    relations = enumerate(g._topology.schema.kinds)
    return [g._topology.incident(r, end, nodes[own[end]])[0] for r, own in relations]


def _neighbourhood(end: int, name: str) -> Any:
    def subgraph(
        graph: DGLGraph,
        nodes: Any,
        *,
        relabel_nodes: bool = False,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> DGLGraph:
        _refuse_block(graph)
        edges = incident_edges(graph, end, by_type(graph, False, nodes, "nodes"))
        return with_edges(graph, edges, relabel_nodes, store_ids, output_device)

    def khop(
        graph: DGLGraph,
        nodes: Any,
        k: int,
        *,
        relabel_nodes: bool = True,
        store_ids: bool = True,
        output_device: Any = None,
    ) -> Any:
        topology, seeds = graph._topology, by_type(graph, False, nodes, "nodes")
        reached = seeds
        for _ in range(k):
            found = [[own] for own in reached]
            for number, edges in enumerate(incident_edges(graph, end, reached)):
                kind = topology.schema.kinds[number][1 - end]
                found[kind].append(topology.ends(number)[1 - end][edges])
            reached = [torch.cat(own).unique() for own in found]
        reached = [own.unique() for own in reached]
        ids = {ntype: own.to(graph.idtype) for ntype, own in zip(graph.ntypes, reached)}
        options = {"store_ids": store_ids, "output_device": output_device}
        new = node_subgraph(graph, ids, relabel_nodes=relabel_nodes, **options)
        if not relabel_nodes:
            return new
        pairs = zip(graph.ntypes, reached, seeds)
        places = {t: torch.searchsorted(among, own).to(new.device) for t, among, own in pairs}
        is_typed = isinstance(nodes, Mapping)
        return new, {t: places[t] for t in nodes} if is_typed else places[graph.ntypes[0]]

    subgraph.__name__ = subgraph.__qualname__ = f"{name}_subgraph"
    khop.__name__ = khop.__qualname__ = f"khop_{name}_subgraph"
    subgraph.__doc__ = f"The {name}-edges of some nodes."
    khop.__doc__ = f"The nodes within `k` {name}-edges of some, and the new ids of those."
    return subgraph, khop


in_subgraph, khop_in_subgraph = _neighbourhood(1, "in")
out_subgraph, khop_out_subgraph = _neighbourhood(0, "out")


def edge_type_subgraph(graph: DGLGraph, etypes: Any, output_device: Any = None) -> DGLGraph:
    """Those relations and their node types, which share their fields with `graph`."""
    old, numbers = graph._topology, [graph.get_etype_id(etype) for etype in etypes]
    kinds = sorted({kind for number in numbers for kind in old.schema.relations[number][::2]})
    names, ntypes = [old.schema.canonical[r] for r in numbers], [graph.ntypes[k] for k in kinds]
    first = sum(kind < (old.schema.sources or 0) for kind in kinds)
    schema = (
        block_schema(ntypes[:first], ntypes[first:], names)
        if first
        else named_schema(ntypes, names)
    )
    topology = old.rebuilt([old.ends(r) for r in numbers], [old.counts[k] for k in kinds], schema)
    frames = [graph._node_frames[k] for k in kinds], [graph._edge_frames[r] for r in numbers]
    return make(topology, *frames).to(output_device)


def node_type_subgraph(graph: DGLGraph, ntypes: Any, output_device: Any = None) -> DGLGraph:
    """The relations between those node types."""
    kinds = {graph.ntypes[graph.get_ntype_id(ntype)] for ntype in ntypes}
    names = [name for name in graph.canonical_etypes if {name[0], name[2]} <= kinds]
    if not names:
        raise DGLError("There are no edges among nodes of the specified types.")
    return edge_type_subgraph(graph, names, output_device)


def _relabelled(old: Topology, sides: Sequence[Sequence[Tensor]]) -> list[tuple[Tensor, Tensor]]:
    """The edges, with their ends numbered by position in the nodes of `sides`."""
    return [
        (renumbered(src, sides[0][s], old.counts[s]), renumbered(dst, sides[1][d], old.counts[d]))
        for (s, _, d), (src, dst) in zip(old.schema.relations, old.all_ends())
    ]


def _ends_by_type(topologies: Sequence[Topology], ends: Sequence[int], first: Any) -> list[Tensor]:
    """For each node type `first`, and then those ends of each relation in turn."""
    found = [[own] for own in first]
    for topology in topologies:
        for relation, pair in zip(topology.schema.kinds, topology.all_ends()):
            for end in ends:
                found[relation[end]].append(pair[end])
    return [torch.cat(own) for own in found]


def to_block(
    g: DGLGraph, dst_nodes: Any = None, include_dst_in_src: bool = True, src_nodes: Any = None
) -> DGLGraph:
    """All edges as a block. Every edge must end in `dst_nodes`, by default those that have one."""
    _refuse_block(g)
    old, none = g._topology, by_type(g, False, {}, "nodes")
    if dst_nodes is None:
        targets = [own.unique() for own in _ends_by_type([old], [1], none)]
    else:
        targets = by_type(g, False, dst_nodes, "dst_nodes")
    if src_nodes is None:
        listed = _ends_by_type([old], [0], targets if include_dst_in_src else none)
        sources = list(map(first_seen, listed))
    else:
        sources = by_type(g, False, src_nodes, "src_nodes")
    ends = _relabelled(old, (sources, targets))
    if any(bool((ids < 0).any()) for pair in ends for ids in pair):
        raise DGLError("An edge of the graph has an end that is not in dst_nodes or src_nodes.")
    schema = block_schema(g.ntypes, g.ntypes, g.canonical_etypes)
    topology = old.rebuilt(ends, [len(own) for own in (*sources, *targets)], schema)
    edges = [old.arange(size) for size in old.sizes]
    nodes = followed(g, g._node_frames * 2, [*sources, *targets], NID)
    return make(topology, nodes, followed(g, g._edge_frames, edges, EID))


def compact_graphs(
    graphs: Any, always_preserve: Any = None, copy_ndata: bool = True, copy_edata: bool = True
) -> Any:
    """The graphs without the nodes that have an edge in none of them, numbered alike."""
    listed = [graphs] if isinstance(graphs, DGLGraph) else list(graphs)
    if not listed:
        return []
    for g in listed:
        _refuse_block(g)
        if (g.ntypes, g._topology.counts) != (listed[0].ntypes, listed[0]._topology.counts):
            raise DGLError("All graphs should have the same node types and numbers of nodes.")
    first = by_type(listed[0], False, {} if always_preserve is None else always_preserve, "nodes")
    kept = list(map(first_seen, _ends_by_type([g._topology for g in listed], [0, 1], first)))
    found = []
    for g in listed:
        topology = g._topology.rebuilt(_relabelled(g._topology, (kept, kept)), list(map(len, kept)))
        nodes = followed(g, g._node_frames, kept, NID) if copy_ndata else None
        found.append(make(topology, nodes, g.local_var()._edge_frames if copy_edata else None))
    return found[0] if isinstance(graphs, DGLGraph) else found
