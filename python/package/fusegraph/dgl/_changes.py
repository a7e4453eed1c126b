"""The third layer of `DGLGraph`: adding and removing nodes and edges, in place."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ._errors import EID, NID, DGLError
from ._fields import prepare_tensor
from ._members import Members
from ._queries import Queries, broadcast_ends


class Changes(Queries):
    def add_nodes(
        self, num: int, data: Mapping[Any, Tensor] | None = None, ntype: str | None = None
    ) -> None:
        number, counts = self.get_ntype_id(ntype), list(self._topology.counts)
        if num < 0:
            raise DGLError(f"Cannot add {num} nodes.")
        counts[number] += int(num)
        nodes = list(self._node_frames)
        nodes[number] = nodes[number].extended(int(num), data)
        self._hold(self._topology.rebuilt(counts=counts), nodes, self._edge_frames)

    def add_edges(
        self, u: Any, v: Any, data: Mapping[Any, Tensor] | None = None, etype: Any = None
    ) -> None:
        """Nodes that do not exist yet are added too."""
        number, topology = self.get_etype_id(etype), self._topology
        new = prepare_tensor(self, u, "u").long(), prepare_tensor(self, v, "v").long()
        if not len(new[0]) or not len(new[1]):
            return
        new, counts, ends = broadcast_ends(*new), list(topology.counts), topology.all_ends()
        for kind, ids in zip(topology.schema.relations[number][::2], new):
            counts[kind] = max(counts[kind], int(ids.max()) + 1)
        ends[number] = torch.cat([ends[number][0], new[0]]), torch.cat([ends[number][1], new[1]])
        nodes = [
            frame if count == frame.num_rows else frame.extended(count - frame.num_rows, None)
            for frame, count in zip(self._node_frames, counts)
        ]
        edges = list(self._edge_frames)
        edges[number] = edges[number].extended(len(new[0]), data)
        self._hold(topology.rebuilt(ends, counts), nodes, edges)

    def _without(self, of_edges: bool, number: int, ids: Any) -> list[Tensor]:
        """For each node type or relation, which of its items stay."""
        counts = self._topology.sizes if of_edges else self._topology.counts
        kept = [torch.ones(count, dtype=torch.bool, device=self.device) for count in counts]
        kept[number][self._ids(of_edges, number, ids, "eids" if of_edges else "nids")] = False
        return kept

    def remove_edges(self, eids: Any, etype: Any = None, store_ids: bool = False) -> None:
        kept = self._without(True, self.get_etype_id(etype), eids)
        self._keep(None, [mask.nonzero().squeeze(1) for mask in kept], store_ids)

    def remove_nodes(self, nids: Any, ntype: str | None = None, store_ids: bool = False) -> None:
        """As in DGL, the edges that stay are then in the order of their sources."""
        topology, nodes = self._topology, self._without(False, self.get_ntype_id(ntype), nids)
        edges = []
        for number, (first, _, second) in enumerate(topology.schema.relations):
            (src, dst), order = topology.ends(number), topology.adjacency(number, 0)[1]
            edges.append(order[(nodes[first][src] & nodes[second][dst])[order]])
        self._keep(nodes, edges, store_ids)

    def _keep(self, nodes: list[Tensor] | None, edges: list[Tensor], store_ids: bool) -> None:
        """Keeps the nodes of these masks and the edges of these ids, each in its member."""
        old, members = self._topology, self._members
        ends = [(src[kept], dst[kept]) for (src, dst), kept in zip(old.all_ends(), edges)]

        def follow(frames: Any, chosen: list[Tensor], field: str) -> Any:
            ids = [own.to(self.idtype) for own in chosen]
            return [f.subframe(own, field if store_ids else None) for f, own in zip(frames, ids)]

        def recount(of_edges: bool, masks: list[Tensor]) -> list[list[int]]:
            owners = (self._batch().owners(old, of_edges, i)[m.cpu()] for i, m in enumerate(masks))
            return [own.bincount(minlength=self.batch_size).tolist() for own in owners]

        frames = self._node_frames
        if nodes is not None:
            frames = follow(frames, [mask.nonzero().squeeze(1) for mask in nodes], NID)
            places = [mask.cumsum(0) - 1 for mask in nodes]
            pairs = zip(old.schema.relations, ends)
            ends = [(places[s][src], places[d][dst]) for (s, _, d), (src, dst) in pairs]
        if members is not None:
            sizes = members.nodes if nodes is None else recount(False, nodes)
            members = Members(sizes, recount(True, edges), members.is_scattered)
        topology = old.rebuilt(ends, [frame.num_rows for frame in frames])
        self._hold(topology, frames, follow(self._edge_frames, edges, EID), members)
