"""The members of a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._bridge import CPU
from .._graph import Graph, grouping
from ._errors import DGLError
from ._topology import Topology

Sizes = Sequence[Sequence[int]]


class Members:
    """How many nodes of each type, and edges of each relation, each member has.

    A member's edges are consecutive unless `is_scattered`, as after `add_self_loop`. An edge is
    then in the member of its source.
    """

    def __init__(self, nodes: Sizes, edges: Sizes, is_scattered: bool = False) -> None:
        self.nodes, self.edges, self.is_scattered = nodes, edges, is_scattered
        self._groups: dict[tuple[bool, int], Graph] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Members, (self.nodes, self.edges, self.is_scattered)

    @staticmethod
    def alone(topology: Topology) -> "Members":
        return Members([[n] for n in topology.counts], [[n] for n in topology.sizes])

    @staticmethod
    def of_nodes(nodes: Sizes, topology: Topology) -> "Members":
        """With the edges that `topology` has in each member."""
        guess = Members(nodes, [], is_scattered=True)
        owners = [guess.owners(topology, True, r) for r in range(len(topology.sizes))]
        edges = [own.bincount(minlength=len(nodes[0])).tolist() for own in owners]
        return Members(nodes, edges, any(bool((own[1:] < own[:-1]).any()) for own in owners))

    def owners(self, topology: Topology, of_edges: bool, number: int) -> Tensor:
        """The member of each node of a type or edge of a relation, on the host."""
        if of_edges and self.is_scattered:
            sources = self.owners(topology, False, topology.schema.relations[number][0])
            return sources[topology.relation(number).edges()[0]]
        sizes = (self.edges if of_edges else self.nodes)[number]
        total = (topology.sizes if of_edges else topology.counts)[number]
        if sum(sizes) != total:
            items = "edges" if of_edges else "nodes"
            raise DGLError(f"The batch's sizes add up to {sum(sizes)}, but it has {total} {items}.")
        return torch.repeat_interleave(torch.tensor(sizes, device=CPU), output_size=total)

    def groups(self, topology: Topology, of_edges: bool, number: int) -> Graph:
        """The graph with an edge from each of those nodes or edges to its member."""
        if (of_edges, number) not in self._groups:
            count = len((self.edges if of_edges else self.nodes)[number])
            owners = self.owners(topology, of_edges, number)
            self._groups[of_edges, number] = grouping(owners, count)
        return self._groups[of_edges, number]


class Batched(Graph):
    """The engine's graph, as `fusegraph.nn` takes it, with a `DGLGraph`'s batch sizes."""

    def __init__(self, topology: Topology, members: Members) -> None:
        vars(self).update(vars(topology.graph))
        self._topology, self._members, self._memberships = topology, members, {}

    @property
    def batch_size(self) -> int:
        return len(self._members.nodes[0])

    def batch_num_nodes(self, ntype: str | None = None) -> Tensor:
        number = self._topology.schema.keys.index(self._ntype(ntype))
        return torch.tensor(self._members.nodes[number], device=CPU)

    def _membership(self, ntype: str | None = None) -> Graph:
        number = self._topology.schema.keys.index(self._ntype(ntype))
        return self._members.groups(self._topology, False, number)
