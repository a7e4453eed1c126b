"""The two loaders."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, distributed
from torch.utils import data

from ..._graph import _indexed
from .._batch import batch
from .._errors import DGLError
from .._graph import DGLGraph, require_graph
from ._samplers import moved


class GraphCollator:
    """PyTorch's default collation, which also batches graphs."""

    def collate(self, items: Sequence[Any]) -> Any:
        first = items[0]
        if isinstance(first, DGLGraph):
            return batch(items)
        if isinstance(first, Mapping):
            return {key: self.collate([own[key] for own in items]) for key in first}
        if not isinstance(first, Sequence) or isinstance(first, str | bytes):
            return data.default_collate(list(items))
        if any(len(own) != len(first) for own in items):
            raise RuntimeError("each element in list of batch should be of equal size")
        parts = [self.collate(own) for own in zip(*items)]
        return type(first)(*parts) if hasattr(first, "_fields") else parts


class GraphDataLoader(data.DataLoader[Any]):
    """PyTorch's loader for a data set of graphs. With `use_ddp`, each rank gets its own share."""

    def __init__(
        self,
        dataset: Any,
        collate_fn: Any = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        **kwargs: Any,
    ) -> None:
        self.use_ddp = use_ddp
        if use_ddp:
            options = {key: kwargs.pop(key, False) for key in ("shuffle", "drop_last")}
            self.dist_sampler: Any = data.DistributedSampler(dataset, seed=ddp_seed, **options)
            kwargs["sampler"] = self.dist_sampler
        super().__init__(dataset, collate_fn=collate_fn or GraphCollator().collate, **kwargs)

    def set_epoch(self, epoch: int) -> None:
        if not self.use_ddp:
            raise DGLError("set_epoch is only available when use_ddp is True.")
        self.dist_sampler.set_epoch(epoch)


class _Batches(data.IterableDataset[Any]):
    """The ids of each batch: a tensor, or a dictionary of the types that the batch has."""

    def __init__(
        self, ids: Any, size: int, shuffle: bool, drop_last: bool, seed: int | None
    ) -> None:
        self.kinds = list(ids) if isinstance(ids, Mapping) else None
        parts = list(ids.values()) if isinstance(ids, Mapping) else [ids]
        self.ids = torch.cat(parts)
        self.owners = torch.repeat_interleave(torch.tensor([len(own) for own in parts]))
        self.size, self.shuffle, self.drop_last, self.seed, self.epoch = (
            size,
            shuffle,
            drop_last,
            seed,
            0,
        )
        self.rank, self.ranks = 0, 1
        if seed is not None:
            self.rank, self.ranks = distributed.get_rank(), distributed.get_world_size()
        self.share = self._parts(len(self.ids), self.ranks)

    def _parts(self, total: int, size: int) -> int:
        return (total + (0 if self.drop_last else size - 1)) // size

    def __len__(self) -> int:
        return self._parts(self.share, self.size)

    def __iter__(self) -> Iterator[Any]:
        order = torch.arange(len(self.ids))
        if self.shuffle:
            own = (
                None if self.seed is None else torch.Generator().manual_seed(self.seed + self.epoch)
            )
            order = torch.randperm(len(order), generator=own)
        self.epoch += 1
        # The last rank wraps round, so that all take as many steps.
        order = order[(torch.arange(self.share) + self.rank * self.share) % max(len(order), 1)]
        for places in order.split(self.size)[: len(self)]:
            ids, owners = self.ids[places.to(self.ids.device)], self.owners[places]
            if self.kinds is None:
                yield ids
            else:
                yield {
                    self.kinds[k]: ids[(owners == k).to(ids.device)]
                    for k in owners.unique().tolist()
                }


class DataLoader(data.DataLoader[Any]):
    """Samples each batch of `indices`, in the calling process.

    The engine's sampler has its own threads, so the settings for workers and prefetching are
    accepted and not used. With `use_uva`, a graph on the host is sampled on `device`.
    """

    def __init__(
        self,
        graph: DGLGraph,
        indices: Any,
        graph_sampler: Any,
        device: Any = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        use_prefetch_thread: Any = None,
        use_alternate_streams: Any = None,
        pin_prefetcher: Any = None,
        use_uva: bool = False,
        gpu_cache: Any = None,
        **kwargs: Any,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.graph, self.graph_sampler, self.indices = require_graph(graph), graph_sampler, indices
        self.device, self.use_ddp = graph.device if device is None else _indexed(device), use_ddp
        if use_uva and (graph.device.type, self.device.type) != ("cpu", "cuda"):
            raise ValueError("use_uva needs a graph on the CPU, and a GPU as device.")
        self._edges = graph._topology.moved(graph.idtype, self.device) if use_uva else None
        place = self.device if use_uva else graph.device

        def placed(own: Any) -> Tensor:
            return torch.as_tensor(own).to(place, graph.idtype)

        ids = (
            {k: placed(own) for k, own in indices.items()}
            if isinstance(indices, Mapping)
            else placed(indices)
        )
        batches = _Batches(ids, batch_size, shuffle, drop_last, ddp_seed if use_ddp else None)
        super().__init__(batches, batch_size=None)

    def __iter__(self) -> Any:
        graph = self.graph
        if self._edges is not None:
            # The fields stay on the host, and only the rows that a block reads are moved.
            graph = graph.local_var()
            graph._topology = self._edges
        return (moved(self.graph_sampler.sample(graph, ids), self.device) for ids in self.dataset)  # type: ignore[attr-defined]

    def set_epoch(self, epoch: int) -> None:
        self.dataset.epoch = epoch  # type: ignore[attr-defined]

    def enable_cpu_affinity(self, *args: Any, **kwargs: Any) -> AbstractContextManager[None]:
        """There are no workers to pin."""
        return nullcontext()
