"""Turns a batch of nodes or edges into blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._convert import heterograph
from .._errors import EID, NID, DGLError, translated
from .._graph import DGLGraph, make
from .._subgraphs import by_type, compact_graphs, edge_subgraph, followed, to_block
from .._topology import Topology, block_schema
from ..random import draw_seed
from ..sampling import sample_neighbors, sampler_of
from ..utils import recursive_apply


def moved(tree: Any, device: Any) -> Any:
    if device is None:
        return tree
    return recursive_apply(tree, lambda x: x.to(device) if isinstance(x, Tensor | DGLGraph) else x)


class Sampler:
    """What a `DataLoader` calls for each batch of ids."""

    def sample(self, g: DGLGraph, indices: Any) -> Any:
        raise NotImplementedError


class BlockSampler(Sampler):
    """Gives `(input nodes, output nodes, blocks)`. Every field is gathered when it is read, so
    the names to prefetch change nothing."""

    def __init__(
        self,
        prefetch_node_feats: Any = None,
        prefetch_labels: Any = None,
        prefetch_edge_feats: Any = None,
        output_device: Any = None,
    ) -> None:
        self.prefetch_node_feats, self.prefetch_labels = prefetch_node_feats, prefetch_labels
        self.prefetch_edge_feats, self.output_device = prefetch_edge_feats, output_device

    def sample_blocks(self, g: DGLGraph, seed_nodes: Any, exclude_eids: Any = None) -> Any:
        raise NotImplementedError

    def sample(self, g: DGLGraph, seed_nodes: Any, exclude_eids: Any = None) -> Any:  # type: ignore[override]
        return self.sample_blocks(g, seed_nodes, exclude_eids=exclude_eids)


class NeighborSampler(BlockSampler):
    """Draws up to `fanouts[i]` in-edges for each node in layer `i`, with the engine's sampler."""

    def __init__(
        self,
        fanouts: Sequence[Any],
        edge_dir: str = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: Any = None,
        prefetch_labels: Any = None,
        prefetch_edge_feats: Any = None,
        output_device: Any = None,
        fused: bool = True,
    ) -> None:
        super().__init__(prefetch_node_feats, prefetch_labels, prefetch_edge_feats, output_device)
        if mask is not None and prob is not None:
            raise ValueError("Mask and probability arguments are mutually exclusive.")
        self.fanouts, self.edge_dir, self.prob, self.replace = (
            fanouts,
            edge_dir,
            prob or mask,
            replace,
        )

    def _in_one_call(self, g: DGLGraph, seeds: list[Tensor]) -> list[DGLGraph]:
        sampler = sampler_of(g, g._topology, self.fanouts, self.prob, self.replace, g.device)
        with translated:
            batch = sampler.sample(dict(zip(g.ntypes, seeds)), seed=draw_seed())
        schema, blocks = block_schema(g.ntypes, g.ntypes, g.canonical_etypes), []
        for layer, block in enumerate(batch.blocks):
            nodes = [ids(layer, t) for ids in (batch.src_nodes, batch.dst_nodes) for t in g.ntypes]
            edges = [batch.edge_ids(layer, name) for name in g.canonical_etypes]
            frames = (
                followed(g, g._node_frames * 2, nodes, NID),
                followed(g, g._edge_frames, edges, EID),
            )
            blocks.append(make(Topology.of(schema, block, g.idtype, g.device), *frames))
        return blocks

    def _layer_by_layer(self, g: DGLGraph, nodes: Any, exclude_eids: Any) -> list[DGLGraph]:
        blocks: list[DGLGraph] = []
        for fanout in reversed(self.fanouts):
            options = (fanout, self.edge_dir, self.prob, self.replace)
            frontier = sample_neighbors(g, nodes, *options, exclude_edges=exclude_eids)
            blocks.insert(0, to_block(frontier, nodes))
            blocks[0].edata[EID] = frontier.edata[EID]
            nodes = blocks[0].srcdata[NID]
        return blocks

    def sample_blocks(self, g: DGLGraph, seed_nodes: Any, exclude_eids: Any = None) -> Any:
        seeds = by_type(g, False, seed_nodes, "seed_nodes")
        is_plain = exclude_eids is None and self.edge_dir == "in"
        if is_plain and all(len(own.unique()) == len(own) for own in seeds):
            blocks = self._in_one_call(g, seeds)
        else:
            blocks = self._layer_by_layer(g, seed_nodes, exclude_eids)
        return moved((blocks[0].srcdata[NID], seed_nodes, blocks), self.output_device)


MultiLayerNeighborSampler = NeighborSampler


class MultiLayerFullNeighborSampler(NeighborSampler):
    """Takes all in-edges in each layer."""

    def __init__(self, num_layers: int, **kwargs: Any) -> None:
        super().__init__([-1] * num_layers, **kwargs)


def find_exclude_eids(
    g: DGLGraph,
    seed_edges: Any,
    exclude: Any,
    reverse_eids: Any = None,
    reverse_etypes: Any = None,
    output_device: Any = None,
) -> Any:
    """The edges that the blocks must not hold: by `"self"`, `"reverse_id"`, `"reverse_types"`,
    or a function of the target edges."""
    if exclude is None or exclude == "self" or callable(exclude):
        found = exclude(seed_edges) if callable(exclude) else exclude and seed_edges
        return moved(found, output_device)
    is_typed = isinstance(seed_edges, Mapping)
    named = seed_edges.items() if is_typed else [(None, seed_edges)]
    seeds = {g.to_canonical_etype(etype): own for etype, own in named}
    if exclude == "reverse_id":
        maps = reverse_eids.items() if isinstance(reverse_eids, Mapping) else [(None, reverse_eids)]
        turned = {g.to_canonical_etype(etype): own for etype, own in maps}
        more = [(r, turned[r][own.to(turned[r].device)].to(own)) for r, own in seeds.items()]
    elif exclude == "reverse_types":
        turned = {
            g.to_canonical_etype(k): g.to_canonical_etype(r) for k, r in reverse_etypes.items()
        }
        more = [(turned[name], own) for name, own in seeds.items() if name in turned]
    else:
        raise DGLError(f"Unsupported exclude mode {exclude!r}.")
    for name, own in more:
        seeds[name] = torch.cat([seeds[name], own]) if name in seeds else own
    return moved(seeds if is_typed else seeds.popitem()[1], output_device)


class EdgePredictionSampler(Sampler):
    """Gives `(input nodes, graph of the target edges, [graph of negatives,] blocks)`."""

    def __init__(
        self,
        sampler: Any,
        exclude: Any = None,
        reverse_eids: Any = None,
        reverse_etypes: Any = None,
        negative_sampler: Any = None,
        prefetch_labels: Any = None,
    ) -> None:
        self.sampler, self.exclude, self.negative_sampler = sampler, exclude, negative_sampler
        self.reverse_eids, self.reverse_etypes = reverse_eids, reverse_etypes
        self.prefetch_labels = prefetch_labels

    def _negatives(self, g: DGLGraph, edges: Any) -> DGLGraph:
        pairs = self.negative_sampler(g, edges)
        named = pairs.items() if isinstance(pairs, Mapping) else [(None, pairs)]
        data = dict.fromkeys(g.canonical_etypes, ((), ()))
        data |= {g.to_canonical_etype(etype): tuple(own) for etype, own in named}
        return heterograph(data, {t: g.num_nodes(t) for t in g.ntypes}, g.idtype, g.device)

    def sample(self, g: DGLGraph, seed_edges: Any) -> Any:  # type: ignore[override]
        graphs = [edge_subgraph(g, seed_edges, relabel_nodes=False)]
        graphs += [] if self.negative_sampler is None else [self._negatives(g, seed_edges)]
        graphs = compact_graphs(graphs)
        reverses = self.reverse_eids, self.reverse_etypes
        excluded = find_exclude_eids(g, seed_edges, self.exclude, *reverses)
        inputs, _, blocks = self.sampler.sample(g, graphs[0].ndata[NID], excluded)
        return inputs, *moved(graphs, getattr(self.sampler, "output_device", None)), blocks


as_edge_prediction_sampler = EdgePredictionSampler
