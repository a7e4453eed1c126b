"""`DGLGraph`, from its layers. `__init__` gives it the transforms that are also methods."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ._errors import EID, ETYPE, DGLError, dgl_warning
from ._frame import Frame, combine_frames
from ._members import Members
from ._passing import Passing
from ._topology import Topology, block_schema, named_schema


class DGLGraph(Passing):
    """DGL's graph, over the engine's structure. Make one with `graph` or `heterograph`."""

    def __init__(self, gidx: Any = ((), ()), *args: Any, **deprecated: Any) -> None:
        from ._convert import graph

        if args:
            raise DGLError("Make a graph with types by dgl.heterograph, not by DGLGraph(...).")
        dgl_warning("Recommend creating graphs by `dgl.graph(data)`, not `dgl.DGLGraph(data)`.")
        self._hold(graph(gidx)._topology)

    def __getitem__(self, key: Any) -> "DGLGraph":
        """One relation, which shares its fields; or those that match `[src, :, dst]`, merged."""
        parts = key if isinstance(key, tuple) else (slice(None), key, slice(None))
        if len(parts) != 3 or any(isinstance(own, slice) and own != slice(None) for own in parts):
            raise DGLError(
                f"Invalid key {key}. Use G['etype'] or G['srctype', 'etype', 'dsttype']."
            )
        schema = self._topology.schema
        if key in schema.canonical:
            numbers = [schema.canonical.index(key)]
        else:
            numbers = [
                number
                for number, name in enumerate(schema.canonical)
                if all(isinstance(want, slice) or want == own for want, own in zip(parts, name))
            ]
        if not numbers:
            raise DGLError(
                f'Invalid key "{key}". Must be one of the edge types {schema.canonical}.'
            )
        if len(numbers) > 1:
            return self._flattened(numbers)
        kinds = dict.fromkeys(schema.relations[numbers[0]][::2])
        nodes, edges = [self._node_frames[kind] for kind in kinds], [self._edge_frames[numbers[0]]]
        return make(self._topology.slice(numbers[0]), nodes, edges)

    def _flattened(self, numbers: list[int]) -> "DGLGraph":
        old, schema = self._topology, self._topology.schema
        sides = [sorted({schema.kinds[r][end] for r in numbers}) for end in (0, 1)]
        firsts = [dict(zip(own, accumulate([0] + [old.counts[k] for k in own]))) for own in sides]
        src, dst = (
            torch.cat([old.ends(r)[end] + firsts[end][schema.kinds[r][end]] for r in numbers])
            for end in (0, 1)
        )
        names = ["+".join(sorted(schema.ntypes[kind] for kind in own)) for own in sides]
        name = (names[0], "+".join(sorted(self.etypes[r] for r in numbers)), names[1])
        if sides[0] == sides[1]:
            sides, names = sides[:1], names[:1]
        new = (
            block_schema(names[:1], names[1:], [name])
            if self.is_block
            else named_schema(names, [name])
        )
        nodes = [stacked(self._node_frames, own, None, self.device) for own in sides]
        topology = old.rebuilt([(src, dst)], [frame.num_rows for frame in nodes], new)
        return make(topology, nodes, [stacked(self._edge_frames, numbers, None, self.device)])

    def __repr__(self) -> str:
        if self.is_homogeneous:
            return (
                f"Graph(num_nodes={self.num_nodes()}, num_edges={self.num_edges()},\n"
                f"      ndata_schemes={self.node_attr_schemes()}\n"
                f"      edata_schemes={self.edge_attr_schemes()})"
            )
        edges = dict(zip(self.canonical_etypes, self._topology.sizes))
        meta = [(src, dst, name) for src, name, dst in edges]
        pairs = [own[:2] for own in meta]
        meta.sort(key=lambda own: pairs.index(own[:2]))
        rest = f"      num_edges={edges},\n      metagraph={meta})"
        if not self.is_block:
            return f"Graph(num_nodes={dict(zip(self.ntypes, self._topology.counts))},\n{rest}"
        if len(self.ntypes) == 2 and len(edges) == 1:
            return (
                f"Block(num_src_nodes={self.num_src_nodes()}, "
                f"num_dst_nodes={self.num_dst_nodes()}, num_edges={self.num_edges()})"
            )
        sources = {ntype: self.num_src_nodes(ntype) for ntype in self.srctypes}
        targets = {ntype: self.num_dst_nodes(ntype) for ntype in self.dsttypes}
        return f"Block(num_src_nodes={sources},\n      num_dst_nodes={targets},\n{rest}"

    def long(self) -> "DGLGraph":
        return self.astype(torch.int64)

    def int(self) -> "DGLGraph":
        return self.astype(torch.int32)


class DGLBlock(DGLGraph):
    """A graph whose sources and destinations are numbered apart, as a sampler makes them."""


def make(
    topology: Topology,
    nodes: Sequence[Frame] | None = None,
    edges: Sequence[Frame] | None = None,
    members: Members | None = None,
) -> DGLGraph:
    new = object.__new__(DGLBlock if topology.schema.is_block else DGLGraph)
    new._hold(topology, nodes, edges, members)
    return new


def require_graph(g: Any) -> DGLGraph:
    if not isinstance(g, DGLGraph):
        raise DGLError(f"Expect a DGLGraph, but got {type(g).__name__}.")
    return g


def stacked(
    frames: Sequence[Frame],
    kinds: Sequence[int],
    names: Any,
    device: torch.device,
    idtype: torch.dtype = torch.int64,
) -> Frame:
    """The frames `kinds` as one, with each item's former type and id."""
    frame = combine_frames(frames, kinds, names)
    counts: list[int] = [frames[kind].num_rows for kind in kinds]
    types: list[Tensor] = [torch.full((n,), kind, device=device) for kind, n in zip(kinds, counts)]
    frame[ETYPE], frame[EID] = (
        torch.cat(types),
        torch.cat([torch.arange(n, dtype=idtype, device=device) for n in counts]),
    )
    return frame
