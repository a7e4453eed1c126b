"""Batches, and their members."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import torch

from .. import _native
from ._errors import ALL, EID, NID, DGLError, is_all, translated
from ._frame import Frame, joined
from ._graph import DGLGraph, make, require_graph
from ._members import Members
from ._topology import Topology

_TOPOLOGY, _MEMBERS, _COLUMNS = map(attrgetter, ("_topology", "_members", "columns"))
_FORM = attrgetter("schema", "idtype", "device")


def _topologies(graphs: Sequence[DGLGraph]) -> list[Topology]:
    """With the types of each in the order of the first."""
    if len(graphs) == 0:
        raise DGLError("The input list of graphs cannot be empty.")
    try:
        found = list(map(_TOPOLOGY, graphs))
    except AttributeError:
        found = [require_graph(g)._topology for g in graphs]
    if len(set(map(_FORM, found))) > 1:
        for index, own in enumerate(found):
            forms = [(t.schema.ntypes, t.schema.canonical, *_FORM(t)[1:]) for t in (found[0], own)]
            if forms[0] != forms[1]:
                raise DGLError(
                    "All graphs must have the same node types, edge types, ID type and device, but "
                    f"graph 0 has {forms[0]} and graph {index} has {forms[1]}."
                )
    if found[0].schema.is_block:
        raise DGLError("Batching a MFG is not supported.")
    return found


def _frames(graphs: Sequence[DGLGraph], part: str, counts: Any, kinds: Any, names: Any) -> Any:
    if not (is_all(names) or names is None or isinstance(names, list)):
        raise DGLError(f"Expect a list of field names, None or ALL, but got {names!r}.")
    tables = list(map(attrgetter(part), graphs))
    if names is None or (is_all(names) and not any(map(_COLUMNS, chain.from_iterable(tables)))):
        return None
    return [
        Frame(count, joined(frames, None if is_all(names) else names, repr(kind)))
        for frames, count, kind in zip(zip(*tables), counts, kinds)
    ]


def batch(graphs: Sequence[DGLGraph], ndata: Any = ALL, edata: Any = ALL) -> DGLGraph:
    """The disjoint union. It reuses what the engine has prepared for each member."""
    parts = _topologies(graphs)
    topology = first = parts[0]
    if len(parts) > 1:
        with translated:
            topology = first.around(_native.Structure.batch([own.structure for own in parts]))
    if any(map(_MEMBERS, graphs)):
        inner = [g._batch() for g in graphs]
        members = Members(
            [list(chain(*own)) for own in zip(*(m.nodes for m in inner))],
            [list(chain(*own)) for own in zip(*(m.edges for m in inner))],
            any(own.is_scattered for own in inner),
        )
    else:
        members = Members(
            list(zip(*[own.counts for own in parts])), list(zip(*[own.sizes for own in parts]))
        )
    nodes = _frames(graphs, "_node_frames", topology.counts, first.schema.ntypes, ndata)
    edges = _frames(graphs, "_edge_frames", topology.sizes, first.schema.canonical, edata)
    return make(topology, nodes, edges, members)


def _split(given: Any, own: Any, number_of: Any, totals: Sequence[int]) -> list[list[int]]:
    sizes = [list(each) for each in own]
    if given is not None:
        for kind, each in given.items() if isinstance(given, Mapping) else [(None, given)]:
            sizes[number_of(kind)] = torch.as_tensor(each).tolist()
    if list(map(sum, sizes)) != list(totals):
        raise DGLError(f"The sizes add up to {list(map(sum, sizes))}, but there are {totals}.")
    return sizes


def _pieces(frame: Frame, sizes: list[int]) -> list[Frame]:
    parts = {name: rows.split(sizes) for name, rows in frame.tensors().items()}
    return [Frame(n, {name: own[i] for name, own in parts.items()}) for i, n in enumerate(sizes)]


def unbatch(g: DGLGraph, node_split: Any = None, edge_split: Any = None) -> list[DGLGraph]:
    """The members, whose fields are views of the batch's."""
    old, members = require_graph(g)._topology, g._batch()
    nodes = _split(node_split, members.nodes, g.get_ntype_id, old.counts)
    sizes = _split(edge_split, members.edges, g.get_etype_id, old.sizes)
    if len({len(own) for own in (*nodes, *sizes)}) > 1:
        raise DGLError("Every node type and edge type must be split into as many parts.")
    firsts, ends, edge_frames = [list(accumulate([0, *own])) for own in nodes], [], []
    for number, (src, _, dst) in enumerate(old.schema.relations):
        pair, frame = old.relation(number).edges(), g._edge_frames[number]
        if members.is_scattered and edge_split is None:
            order = members.owners(old, True, number).argsort(stable=True)
            pair, frame = (pair[0][order], pair[1][order]), frame.subframe(order.to(g.device))
        repeats = torch.tensor(sizes[number], device="cpu")
        local = [
            (ids - repeats.new_tensor(firsts[kind][:-1]).repeat_interleave(repeats)).split(
                sizes[number]
            )
            for ids, kind in zip(pair, (src, dst))
        ]
        ends.append(list(zip(*local)))
        edge_frames.append(_pieces(frame, sizes[number]))
    node_frames = map(_pieces, g._node_frames, nodes)
    return [
        make(old.rebuilt(edges, counts), own_nodes, own_edges)
        for edges, counts, own_nodes, own_edges in zip(
            zip(*ends), zip(*nodes), zip(*node_frames), zip(*edge_frames)
        )
    ]


def slice_batch(g: DGLGraph, gid: int, store_ids: bool = False) -> DGLGraph:
    """One member."""
    old, members = g._topology, g._batch()
    if not 0 <= gid < g.batch_size:
        raise DGLError(f"There is no member {gid} in a batch of {g.batch_size}.")

    def chosen(of_edges: bool, number: int) -> torch.Tensor:
        ids = (members.owners(old, of_edges, number) == gid).nonzero().squeeze(1)
        return ids.to(g.device, g.idtype)

    nodes = [
        f.subframe(chosen(False, i), NID if store_ids else None)
        for i, f in enumerate(g._node_frames)
    ]
    firsts, ends, edges = [sum(own[:gid]) for own in members.nodes], [], []
    for number, (src, _, dst) in enumerate(old.schema.relations):
        ids, pair = chosen(True, number), old.ends(number)
        ends.append((pair[0][ids] - firsts[src], pair[1][ids] - firsts[dst]))
        edges.append(g._edge_frames[number].subframe(ids, EID if store_ids else None))
    return make(old.rebuilt(ends, [frame.num_rows for frame in nodes]), nodes, edges)


def merge(graphs: Sequence[DGLGraph]) -> DGLGraph:
    """All of the edges on one set of nodes. Of a node's fields, the last graph's hold."""
    parts = _topologies(graphs)
    counts = [max(own) for own in zip(*(part.counts for part in parts))]
    pairs = zip(*(part.all_ends() for part in parts))
    ends = [(torch.cat([p[0] for p in own]), torch.cat([p[1] for p in own])) for own in pairs]
    topology = parts[0].rebuilt(ends, counts)
    edges = _frames(graphs, "_edge_frames", topology.sizes, topology.schema.canonical, ALL)
    new = make(topology, None, edges)
    for g in graphs:
        for frame, own in zip(new._node_frames, g._node_frames):
            frame.update_rows(topology.arange(own.num_rows), own.tensors())
    return new
