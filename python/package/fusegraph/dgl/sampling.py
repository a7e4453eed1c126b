"""`dgl.sampling`: neighbours by the engine's sampler, random walks and negative edges."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .. import sample
from .._graph import Graph
from .._memo import remember
from ._errors import EID, DGLError, translated
from ._frame import Frame
from ._graph import DGLGraph
from ._subgraphs import by_type, with_edges
from ._topology import Topology, first_seen
from ._transforms import reversed_topology
from .random import draw_seed, source

__all__ = [
    "global_uniform_negative_sampling",
    "pack_traces",
    "random_walk",
    "sample_neighbors",
    "select_topk",
]


def _by_relation(g: DGLGraph, given: Any) -> tuple[int, ...]:
    if not isinstance(given, Mapping):
        return (int(given),) * len(g.etypes)
    numbered = {g.get_etype_id(etype): int(own) for etype, own in given.items()}
    if len(numbered) != len(g.etypes):
        raise DGLError("Fan-out must be specified for each edge type if a dict is provided.")
    return tuple(own for _, own in sorted(numbered.items()))


def _end(edge_dir: str) -> int:
    if edge_dir not in ("in", "out"):
        raise DGLError(f'Expect edge_dir to be "in" or "out", but got {edge_dir!r}.')
    return int(edge_dir == "in")


def sampler_of(
    g: DGLGraph, topology: Topology, fanouts: Any, prob: Any, replace: bool, device: torch.device
) -> sample.NeighborSampler:
    """It is kept with the edges until their weights change."""
    if g.is_block:
        raise DGLError("Sampling from a block graph is not allowed.")
    layers, names = tuple(_by_relation(g, own) for own in fanouts), topology.schema.triples
    given = {r: frame.tensor(prob) for r, frame in zip(names, g._edge_frames) if prob in frame}
    if prob is not None and not given:
        raise DGLError(f'No edge type has the field "{prob}" to sample by.')
    # Each tensor gives the same token for as long as it is unchanged.
    state = [remember(own, "token", object) for own in given.values()]
    key = ("sampler", layers, prob, replace, device)
    known = topology._known.get(key)
    if known is None or known[0] != state:
        weights: Any = {
            r: x.flatten() if x.is_floating_point() else x.flatten().float()
            for r, x in given.items()
        }
        with translated:
            own = sample.NeighborSampler(
                Graph(topology.structure),
                [dict(zip(names, layer)) for layer in layers],
                device=device,
                prob=weights or None,
                replace=replace,
            )
        known = topology._known[key] = state, own
    return known[1]


def _frontier(g: DGLGraph, edges: Any, copy_ndata: bool, copy_edata: bool, device: Any) -> DGLGraph:
    new = with_edges(g, edges, relabel=False)
    if not copy_ndata:
        new._node_frames = list(map(Frame, new._topology.counts))
    if not copy_edata:
        new._edge_frames = [Frame(own.num_rows, {EID: own[EID]}) for own in new._edge_frames]
    return new.to(device)


def sample_neighbors(
    g: DGLGraph,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    _dist_training: bool = False,
    exclude_edges: Any = None,
    output_device: Any = None,
) -> DGLGraph:
    """All nodes, and up to `fanout` edges of each of `nodes`. `exclude_edges` are dropped after
    the draw."""
    topology = g._topology if _end(edge_dir) else reversed_topology(g._topology)
    sampler = sampler_of(g, topology, [fanout], prob, replace, g.device)
    waiting, drawn = by_type(g, False, nodes, "nodes"), [by_type(g, True, {}, "edges")]
    # The sampler takes a node once, so one that is listed again waits for the next round.
    while any(map(len, waiting)):
        seeds = list(map(first_seen, waiting))
        batch = sampler.sample(dict(zip(g.ntypes, seeds)), seed=draw_seed())
        drawn.append([batch.edge_ids(0, name) for name in topology.schema.triples])
        ordered = [own.sort().values for own in waiting]
        waiting = [own[1:][own[1:] == own[:-1]] for own in ordered]
    edges = [torch.cat(own) for own in zip(*drawn)]
    if exclude_edges is not None:
        excluded = by_type(g, True, exclude_edges, "exclude_edges")
        edges = [own[~torch.isin(own, out)] for own, out in zip(edges, excluded)]
    return _frontier(g, edges, copy_ndata, copy_edata, output_device)


def select_topk(
    g: DGLGraph,
    k: Any,
    weight: str,
    nodes: Any = None,
    edge_dir: str = "in",
    ascending: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """All nodes, and for each of `nodes` its `k` edges with the largest `weight`."""
    nodes = {ntype: g.nodes(ntype) for ntype in g.ntypes} if nodes is None else nodes
    topology, end, seeds, chosen = (
        g._topology,
        _end(edge_dir),
        by_type(g, False, nodes, "nodes"),
        [],
    )
    for number, most in enumerate(_by_relation(g, k)):
        if weight not in g._edge_frames[number]:
            raise DGLError(f'Edge weights "{weight}" do not exist for {g.etypes[number]}.')
        own = seeds[topology.schema.kinds[number][end]]
        edges, owners = topology.incident(number, end, own)
        weights = g._edge_frames[number].tensor(weight).flatten()[edges]
        order = weights.argsort(descending=not ascending, stable=True)
        edges = edges[order[owners[order].argsort(stable=True)]]
        ranks = torch.arange(len(edges), device=g.device) - torch.searchsorted(owners, owners)
        chosen.append(edges if most < 0 else edges[ranks < most])
    return _frontier(g, chosen, copy_ndata, copy_edata, output_device)


def _walk(g: DGLGraph, number: int, nodes: Tensor, prob: Any, draws: Tensor) -> Tensor:
    """An out-edge of each node, or -1 where it has none or is -1 itself."""
    (starts, order), frame = g._topology.adjacency(number, 0), g._edge_frames[number]
    if len(order) == 0:
        return torch.full_like(nodes, -1)
    first, last = starts[nodes.clamp(min=0)], starts[nodes.clamp(min=0) + 1]
    if prob in frame:
        weights = frame.tensor(prob)

        def summed() -> Tensor:
            return torch.nn.functional.pad(weights.flatten()[order].double().cumsum(0), (1, 0))

        totals = remember(weights, (g._topology, number), summed)
        low, high = totals[first], totals[last]
        places = torch.searchsorted(totals, low + draws * (high - low), right=True) - 1
        places, is_open = torch.minimum(places, last - 1), high > low
    else:
        places, is_open = first + (draws * (last - first)).long(), last > first
    return order[places.clamp(0, len(order) - 1)].masked_fill(~is_open | (nodes < 0), -1)


def random_walk(
    g: DGLGraph,
    nodes: Any,
    *,
    metapath: Sequence[Any] | None = None,
    length: int | None = None,
    prob: str | None = None,
    restart_prob: Any = None,
    return_eids: bool = False,
) -> tuple[Tensor, ...]:
    """A walk from each node, with -1 after its end, and the node type at each step."""
    if metapath is None and (length is None or not g.is_homogeneous):
        raise DGLError("Give a metapath, or for a homogeneous graph a length.")
    numbers = [0] * int(length or 0) if metapath is None else list(map(g.get_etype_id, metapath))
    relations = [g._topology.schema.relations[number] for number in numbers]
    if any(before[2] != after[0] for before, after in pairwise(relations)):
        raise DGLError("Each edge type of a metapath must start where the one before it ends.")
    kinds = [relations[0][0] if relations else 0] + [own[2] for own in relations]
    visited, taken, drawn = [g._ids(False, kinds[0], nodes, "nodes")], [], source(g.device)
    stops = torch.as_tensor(0.0 if restart_prob is None else restart_prob).expand(len(numbers))
    for number, stop in zip(numbers, stops.tolist()):
        draws = torch.rand(2, len(visited[0]), dtype=torch.float64, **drawn)
        edges = _walk(g, number, visited[-1], prob, draws[0]).masked_fill(draws[1] < stop, -1)
        ends = torch.full_like(edges, -1)
        ends[edges >= 0] = g._topology.ends(number)[1][edges[edges >= 0]]
        taken.append(edges)
        visited.append(ends)
    traces = torch.stack(visited, 1).to(g.idtype)
    if not return_eids:
        return traces, traces.new_tensor(kinds)
    return (
        traces,
        torch.stack([visited[0], *taken], 1)[:, 1:].to(g.idtype),
        traces.new_tensor(kinds),
    )


def pack_traces(traces: Tensor, types: Tensor) -> tuple[Tensor, ...]:
    """The walks without their padding, the nodes' types, and each walk's length and start."""
    kept = traces >= 0
    lengths = kept.sum(1)
    return traces[kept], types.expand_as(traces)[kept], lengths, lengths.cumsum(0) - lengths


def global_uniform_negative_sampling(
    g: DGLGraph,
    num_samples: int,
    exclude_self_loops: bool = True,
    replace: bool = False,
    etype: Any = None,
    redundancy: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Up to `num_samples` pairs that no edge joins. A dense graph may give fewer."""
    number = g.get_etype_id(etype)
    (rows, columns), (first, _, second) = g._shape(number), g._topology.schema.relations[number]
    keys, drawn = torch.empty(0, dtype=torch.int64, device=g.device), source(g.device)
    for _ in range(8 if rows * columns else 0):
        new = torch.randint(rows * columns, (2 * num_samples + 16,), **drawn)
        src, dst = new // columns, new % columns
        kept = g._topology.between(number, src, dst)[2] == 0
        keys = torch.cat(
            [keys, new[kept & (src != dst) if exclude_self_loops and first == second else kept]]
        )
        keys = keys if replace else first_seen(keys)
        if len(keys) >= num_samples:
            break
    keys = keys[:num_samples]
    return (keys // max(columns, 1)).to(g.idtype), (keys % max(columns, 1)).to(g.idtype)
