"""Mini-batches of sampled neighbours, drawn on the CPU or on a GPU.

One seed gives the same blocks on every device, and the same as the Rust sampler.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from . import _native
from ._bridge import CPU, context, selected
from ._convert import Ids, _ids
from ._graph import Device, EdgeType, Graph, Triple, _indexed

__all__ = ["Batch", "EdgeBatch", "EdgeLoader", "FeatureStore", "NeighborSampler", "NodeLoader"]


def _seed(seed: int | None) -> int:
    """By default a draw from PyTorch's generator, so that `torch.manual_seed` decides it."""
    return (
        int(torch.randint(2**62, (), device=CPU)) if seed is None else operator.index(seed) % 2**64
    )


class Batch:
    """The blocks for some seeds. Ids are made on request, as `int64` on the sampler's device."""

    blocks: list[Graph]
    """One for each layer, the input's first. Node type `T` is `T_src` and `T_dst` in them, and the
    destinations of each type are also its first sources."""

    def __init__(self, sample: _native.Sample, graph: Graph, device: torch.device) -> None:
        self._sample, self._graph, self._device = sample, graph, device
        self.blocks = [Graph(structure, is_block=True) for structure in sample.blocks()]

    @cached_property
    def input_nodes(self) -> Tensor:
        """The first block's sources, in a graph of one node type."""
        return self.src_nodes(0)

    @cached_property
    def output_nodes(self) -> Tensor:
        """The last block's destinations, in a graph of one node type."""
        return self.dst_nodes(-1)

    def src_nodes(self, layer: int, ntype: str | None = None) -> Tensor:
        """The graph's id of each source of `blocks[layer]`."""
        return self._nodes(layer, ntype, True)

    def dst_nodes(self, layer: int, ntype: str | None = None) -> Tensor:
        """The graph's id of each destination of `blocks[layer]`."""
        return self._nodes(layer, ntype, False)

    def edge_ids(self, layer: int, etype: EdgeType | None = None) -> Tensor:
        """The graph's id of each edge of `blocks[layer]`."""
        relation = self._graph.canonical_etypes.index(self._graph._etype(etype))
        with selected(self._device):
            return self._sample.edge_ids(context(self._device), self._layer(layer), relation)

    def _nodes(self, layer: int, ntype: str | None, sources: bool) -> Tensor:
        name = self._graph._ntype(ntype)
        with selected(self._device):
            return self._sample.nodes(context(self._device), self._layer(layer), name, sources)

    def _layer(self, layer: int) -> int:
        count = len(self.blocks)
        if not -count <= layer < count:
            raise IndexError(f"there is no layer {layer} among {count}")
        return layer % count


class EdgeBatch(Batch):
    """The blocks for the ends of some target edges and of their negatives."""

    positive: Graph
    """The target edges, between the destinations of the last block."""
    negative: Graph
    """Their negatives, between the same nodes."""


class NeighborSampler:
    """Draws in-edges layer by layer, like DGL's `NeighborSampler`.

    `fanouts` has the most in-edges to draw for a node in each layer, from the input on: a number
    for all relations, or a dictionary with one for each. -1 takes all edges.

    `prob` names an edge feature, or is a tensor or a dictionary of tensors by relation. Edges are
    then drawn in proportion to it, and never if it is zero; relations without it are drawn
    uniformly. With `replace`, a node that has an edge to draw gets exactly its fan-out.

    A GPU as `device` keeps the graph's adjacency, once for each stream that samples, and the blocks
    stay there.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int | Mapping[EdgeType, int]],
        *,
        device: Device,
        prob: str | Tensor | Mapping[EdgeType, Tensor] | None = None,
        replace: bool = False,
    ) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"expected a fusegraph.Graph, not {type(graph).__name__}")
        if not fanouts or not graph.etypes:
            raise ValueError("sampling needs a relation, and a fan-out for at least one layer")
        self._graph, self._structure, self._device = graph, graph._own_structure(), _indexed(device)
        layers = [self._by_relation(layer) for layer in fanouts]
        self._fanouts = [[layer[name] for layer in layers] for name in graph.canonical_etypes]
        self._weights, self._replace = self._weights_of(prob), replace
        self._samplers: dict[_native.Context, _native.Sampler] = {}
        with selected(self._device):
            self._sampler()

    def sample(self, nodes: Ids | Mapping[str, Ids], *, seed: int | None = None) -> Batch:
        """The blocks for distinct `nodes`, which are a dictionary if the graph has several types.

        The host reads the nodes, so those on a GPU cost a wait for it.
        """
        named = nodes.items() if isinstance(nodes, Mapping) else [(None, nodes)]
        seeds = [(self._graph._ntype(ntype), _ids(ids).cpu()) for ntype, ids in named]
        with selected(self._device):
            return Batch(self._sampler().sample(seeds, _seed(seed)), self._graph, self._device)

    def sample_edges(
        self,
        edges: Ids,
        *,
        etype: EdgeType | None = None,
        negatives: int = 0,
        seed: int | None = None,
    ) -> EdgeBatch:
        """The blocks for the ends of `edges`, and of so many random edges from each one's source.

        The blocks hold neither those edges nor their reverses.
        """
        if negatives < 0:
            raise ValueError(f"an edge cannot have {negatives} negatives")
        relation = self._graph.canonical_etypes.index(self._graph._etype(etype))
        with selected(self._device):
            sample, positive, negative = self._sampler().sample_edges(
                relation, _ids(edges).cpu(), negatives, _seed(seed)
            )
        batch = EdgeBatch(sample, self._graph, self._device)
        batch.positive, batch.negative = Graph(positive), Graph(negative)
        return batch

    def _sampler(self) -> _native.Sampler:
        place = context(self._device)
        if place not in self._samplers:
            given = [self._weights.get(name) for name in self._graph.canonical_etypes]
            weights = [None if own is None else own.detach().to(self._device) for own in given]
            self._samplers[place] = _native.Sampler(
                place, self._structure, self._fanouts, weights, self._replace
            )
        return self._samplers[place]

    def _by_relation(self, layer: int | Mapping[EdgeType, int]) -> dict[Triple, int]:
        names = self._graph.canonical_etypes
        if isinstance(layer, Mapping):
            fanouts = {self._graph._etype(etype): operator.index(n) for etype, n in layer.items()}
        else:
            fanouts = dict.fromkeys(names, operator.index(layer))
        for name in names:
            if name not in fanouts:
                raise ValueError(f"a layer has no fan-out for {name}")
            if fanouts[name] < -1:
                raise ValueError(f"a fan-out is a count, or -1 for all edges, not {fanouts[name]}")
        return fanouts

    def _weights_of(
        self, prob: str | Tensor | Mapping[EdgeType, Tensor] | None
    ) -> dict[Triple, Tensor]:
        graph = self._graph
        if prob is None:
            return {}
        if isinstance(prob, str):
            tables = {name: graph.edge_data(name) for name in graph.canonical_etypes}
            weights = {name: table[prob] for name, table in tables.items() if prob in table}
            if not weights:
                raise KeyError(f"no relation has the edge feature {prob!r}")
        elif isinstance(prob, Mapping):
            weights = {graph._etype(etype): own for etype, own in prob.items()}
        else:
            weights = {graph._etype(None): prob}
        for own in weights.values():
            if not isinstance(own, Tensor):
                raise TypeError(f"weights must be a torch.Tensor, not {type(own).__name__}")
        return weights


class _Loader:
    def __init__(
        self, ids: Ids, batch_size: int, shuffle: bool, drop_last: bool, seed: int | None
    ) -> None:
        if operator.index(batch_size) < 1:
            raise ValueError(f"the batch size must be at least 1, not {batch_size}")
        self._ids, self._size = _ids(ids).cpu(), batch_size
        self._shuffle, self._drop_last = shuffle, drop_last
        self._generator = torch.Generator(CPU).manual_seed(_seed(seed))

    def __len__(self) -> int:
        return (len(self._ids) + (0 if self._drop_last else self._size - 1)) // self._size

    def _epoch(self) -> Iterator[tuple[Tensor, int]]:
        """Each batch's ids and seed."""
        ids = self._ids
        if self._shuffle:
            ids = ids[torch.randperm(len(ids), generator=self._generator, device=CPU)]
        seeds = torch.randint(2**62, (len(self),), generator=self._generator, device=CPU)
        return zip(ids.split(self._size), seeds.tolist(), strict=False)


class NodeLoader(_Loader):
    """Cuts `nodes` of one type into batches and samples each. Every pass draws anew.

    Batches are drawn as they are asked for, in the calling process and on its current stream.
    """

    def __init__(
        self,
        sampler: NeighborSampler,
        nodes: Ids,
        batch_size: int,
        *,
        ntype: str | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(nodes, batch_size, shuffle, drop_last, seed)
        self._sampler, self._ntype = sampler, sampler._graph._ntype(ntype)

    def __iter__(self) -> Iterator[Batch]:
        for ids, seed in self._epoch():
            yield self._sampler.sample({self._ntype: ids}, seed=seed)


class EdgeLoader(_Loader):
    """Like `NodeLoader`, for target `edges` of one relation with so many `negatives` each."""

    def __init__(
        self,
        sampler: NeighborSampler,
        edges: Ids,
        batch_size: int,
        *,
        etype: EdgeType | None = None,
        negatives: int = 0,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(edges, batch_size, shuffle, drop_last, seed)
        self._sampler, self._etype, self._negatives = (
            sampler,
            sampler._graph._etype(etype),
            negatives,
        )

    def __iter__(self) -> Iterator[EdgeBatch]:
        for ids, seed in self._epoch():
            yield self._sampler.sample_edges(
                ids, etype=self._etype, negatives=self._negatives, seed=seed
            )


class FeatureStore:
    """A row for each node of one type, from which `device` gathers the input rows of a batch.

    Rows that fit in `cache_bytes`, by default half of a GPU's free memory, are all kept there.
    Otherwise they are copied to pinned host memory, and the GPU keeps those with the highest
    `uses`, such as the nodes' out-degrees. Such a store serves only the stream that was current
    when it was made. The rows are constants: to train some, index them with `batch.input_nodes`.
    """

    def __init__(
        self,
        rows: Tensor,
        *,
        device: Device,
        cache_bytes: int | None = None,
        uses: Ids | None = None,
    ) -> None:
        if not isinstance(rows, Tensor):
            raise TypeError(f"rows must be a torch.Tensor, not {type(rows).__name__}")
        if rows.dim() == 0 or (uses is not None and len(uses) != len(rows)):
            raise ValueError(f"shape {list(rows.shape)} must have rows, and one for each of `uses`")
        if rows.requires_grad:
            raise ValueError("a store's rows get no gradient; detach them, or index them directly")
        if cache_bytes is not None and cache_bytes < 0:
            raise ValueError(f"a cache cannot have {cache_bytes} bytes")
        self._device, self._count = _indexed(device), len(rows)
        size = rows.numel() * rows.element_size()
        if self._device.type != "cuda" or (rows.device == self._device and cache_bytes is None):
            cache_bytes = size
        elif cache_bytes is None:
            cache_bytes = torch.cuda.mem_get_info(self._device)[0] // 2
        self._rows: Tensor | _native.Store
        with selected(self._device):
            self._context = context(self._device)
            if size <= cache_bytes:
                self._rows = rows.to(self._device).contiguous()
            else:
                counts = None if uses is None else _ids(uses).clamp_min(0).tolist()
                self._rows = _native.Store(self._context, rows.cpu(), cache_bytes, counts)

    @property
    def cached_rows(self) -> int:
        """How many rows are in the device's own memory."""
        return self._count if isinstance(self._rows, Tensor) else self._rows.cached_rows()

    def inputs(self, batch: Batch, ntype: str | None = None) -> Tensor:
        """The rows of the first block's sources, without a wait for the GPU that drew them."""
        name = batch._graph._ntype(ntype)
        nodes = batch._graph.num_nodes(name)
        if nodes != self._count:
            raise ValueError(f"the store has {self._count} rows, but {name!r} has {nodes} nodes")
        with selected(self._device):
            place = context(self._device)
            if isinstance(self._rows, Tensor):
                return batch._sample.gather(place, name, self._rows)
            if place is not self._context:
                raise RuntimeError("a store of pinned rows serves only the stream it was made on")
            return self._rows.inputs(batch._sample, name)
