"""The first layer of `DGLGraph`: its types, sizes, fields, batch sizes and device."""

# ruff: noqa: PYI019

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._graph import Graph, Triple, _indexed
from .._trace.standin import StandIn
from ._errors import DGLError, is_all
from ._frame import Frame, Initializer, Scheme
from ._members import Batched, Members
from ._topology import Topology
from ._views import Data, EdgeView, NodeView, TypedData

Self = TypeVar("Self", bound="Fields")


def require_idtype(idtype: Any) -> None:
    if idtype not in (torch.int32, torch.int64):
        raise DGLError(f"Expect idtype to be torch.int32 or torch.int64, but got {idtype}.")


def prepare_tensor(g: Any, data: Any, name: str) -> Tensor:
    """Ids as a vector of the graph's type on its device. A tensor must have those already."""
    if isinstance(data, Tensor):
        if data.dtype != g.idtype or (data.device != g.device and not g.is_pinned()):
            raise DGLError(
                f'Expect argument "{name}" to have data type {g.idtype} and device {g.device}, '
                f"but got {data.dtype} and {data.device}."
            )
        ids = data.to(g.device)
    else:
        ids = torch.as_tensor(data.copy() if hasattr(data, "strides") else data)
        if ids.numel() and ids.dtype not in (torch.int32, torch.int64):
            raise DGLError(f'Expect argument "{name}" to be integers, but got {ids.dtype}.')
        if g.idtype is torch.int32 and ids.numel() and int(ids.abs().max()) >= 2**31:
            raise DGLError(f'Argument "{name}" has an id that does not fit int32.')
        ids = ids.to(g.device, g.idtype)
    if ids.dim() > 1:
        raise DGLError(f'Expect a vector for argument "{name}", but got shape {list(ids.shape)}.')
    return ids.reshape(-1)


class Fields:
    _topology: Topology
    _node_frames: list[Frame]
    _edge_frames: list[Frame]
    _members: Members | None = None
    _formats: tuple[str, ...] = ("coo", "csr", "csc")
    _is_pinned = False

    def _hold(
        self,
        topology: Topology,
        nodes: Sequence[Frame] | None = None,
        edges: Sequence[Frame] | None = None,
        members: Members | None = None,
    ) -> None:
        self._topology, self._members = topology, members
        self._node_frames = list(map(Frame, topology.counts) if nodes is None else nodes)
        self._edge_frames = list(map(Frame, topology.sizes) if edges is None else edges)

    def __copy__(self: Self) -> Self:
        new = object.__new__(type(self))
        vars(new).update(vars(self))
        return new

    def _fusegraph(self) -> Graph:
        """What `fusegraph`'s own operations and layers run on."""
        if self._members is None and self._topology.graph.batch_size == 1:
            return self._topology.graph
        return Batched(self._topology, self._batch())

    ntypes = property(lambda self: list(self._topology.schema.ntypes))
    etypes = property(lambda self: [name for _, name, _ in self._topology.schema.relations])
    canonical_etypes = property(lambda self: list(self._topology.schema.canonical))
    is_block = property(lambda self: self._topology.schema.is_block)
    is_unibipartite = property(lambda self: self._topology.schema.is_unibipartite)
    is_homogeneous = property(lambda self: len(self._node_frames) == len(self._edge_frames) == 1)
    idtype = property(lambda self: self._topology.idtype)
    device = property(lambda self: self._topology.device)

    @property
    def srctypes(self) -> list[str]:
        return sorted(self._topology.schema.src_ids) if self.is_unibipartite else self.ntypes

    @property
    def dsttypes(self) -> list[str]:
        return sorted(self._topology.schema.dst_ids) if self.is_unibipartite else self.ntypes

    def to_canonical_etype(self, etype: Any) -> Triple:
        if isinstance(etype, tuple):
            return etype
        return self._topology.schema.canonical[self.get_etype_id(etype)]

    def get_etype_id(self, etype: Any) -> int:
        return self._topology.schema.relation(etype)

    def get_ntype_id(self, ntype: str | None) -> int:
        return self._topology.schema.node_type(ntype)

    def get_ntype_id_from_src(self, ntype: str | None) -> int:
        return self._topology.schema.side(ntype, True)

    def get_ntype_id_from_dst(self, ntype: str | None) -> int:
        return self._topology.schema.side(ntype, False)

    def metagraph(self) -> Any:
        """A NetworkX graph with a node for each node type and an edge for each relation."""
        import networkx

        return networkx.MultiDiGraph([(s, d, name, {}) for s, name, d in self.canonical_etypes])

    def num_nodes(self, ntype: str | None = None) -> int:
        counts = self._topology.counts
        return sum(counts) if ntype is None else counts[self.get_ntype_id(ntype)]

    def num_edges(self, etype: Any = None) -> int:
        sizes = self._topology.sizes
        return sum(sizes) if etype is None else sizes[self.get_etype_id(etype)]

    def num_src_nodes(self, ntype: str | None = None) -> int:
        names = self.srctypes if ntype is None else [ntype]
        return sum(self._topology.counts[self.get_ntype_id_from_src(own)] for own in names)

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        names = self.dsttypes if ntype is None else [ntype]
        return sum(self._topology.counts[self.get_ntype_id_from_dst(own)] for own in names)

    number_of_nodes, number_of_edges = num_nodes, num_edges
    number_of_src_nodes, number_of_dst_nodes = num_src_nodes, num_dst_nodes

    nodes = property(lambda self: NodeView(self, self.get_ntype_id))
    srcnodes = property(lambda self: NodeView(self, self.get_ntype_id_from_src))
    dstnodes = property(lambda self: NodeView(self, self.get_ntype_id_from_dst))
    edges = property(EdgeView)

    def _node_data(self, numbers: Mapping[str, int], is_one: bool) -> Any:
        if is_one:
            return Data(self, False, next(iter(numbers.values())))

        def known(ntype: str) -> str:
            if ntype not in numbers:
                raise DGLError(f'Node type "{ntype}" is not among {list(numbers)}.')
            return ntype

        return TypedData({name: Data(self, False, i) for name, i in numbers.items()}, known)

    @property
    def ndata(self) -> Any:
        if len(self._node_frames) == 1:
            return Data(self, False, 0)
        return self._node_data({name: self.get_ntype_id(name) for name in self.ntypes}, False)

    @property
    def srcdata(self) -> Any:
        numbers = self._topology.schema.src_ids
        return self._node_data(numbers, len(numbers) == 1)

    @property
    def dstdata(self) -> Any:
        numbers = self._topology.schema.dst_ids
        return self._node_data(numbers, len(numbers) == 1)

    @property
    def edata(self) -> Any:
        if len(self._edge_frames) == 1:
            return Data(self, True, 0)
        names = self.canonical_etypes
        parts = {name: Data(self, True, i) for i, name in enumerate(names)}
        return TypedData(parts, lambda etype: names[self.get_etype_id(etype)])

    def _ids(self, of_edges: bool, number: int, ids: Any, name: str) -> Tensor:
        """Ids of existing nodes or edges, as `int64`."""
        found = prepare_tensor(self, ids, name).long()
        count = (self._topology.sizes if of_edges else self._topology.counts)[number]
        if len(found) and bool(((found < 0) | (found >= count)).any()):
            items = "edge" if of_edges else "node"
            raise DGLError(f'"{name}" contains invalid {items} IDs; there are {count} {items}s.')
        return found

    def _chosen(self, of_edges: bool, number: int, ids: Any) -> Tensor:
        """Edges may also be named by their ends."""
        if of_edges and isinstance(ids, tuple):
            graph: Any = self
            found = graph.edge_ids(*ids, etype=self.canonical_etypes[number])
            return torch.as_tensor(found, device=self.device).long().reshape(-1)
        return self._ids(of_edges, number, ids, "edges" if of_edges else "nodes")

    def _write(self, of_edges: bool, number: int, ids: Any, fields: Mapping[Any, Any]) -> None:
        """Checks all of the fields, and then stores them for all items or for `ids`."""
        frame = (self._edge_frames if of_edges else self._node_frames)[number]
        chosen = None if is_all(ids) else self._chosen(of_edges, number, ids)
        count, device = frame.num_rows if chosen is None else len(chosen), self._topology.device
        items = "edge" if of_edges else "node"
        for name, rows in fields.items():
            if not isinstance(rows, Tensor):
                raise DGLError(f'Field "{name}" must be a tensor, not {type(rows).__name__}.')
            if rows.shape[:1] != (count,):
                raise DGLError(
                    f"Expect number of features to match number of {items}s. Field "
                    f'"{name}" has shape {list(rows.shape)}, and there are {count}.'
                )
            if rows.device != device:
                raise DGLError(
                    f'Cannot assign {items} feature "{name}" on device {rows.device} to a graph '
                    f"on device {device}. Call DGLGraph.to() to copy the graph to the same device."
                )
        if chosen is not None:
            frame.update_rows(chosen, fields)
            return
        for name, rows in fields.items():
            frame[name] = rows._value.rows() if isinstance(rows, StandIn) and not of_edges else rows

    def node_attr_schemes(self, ntype: str | None = None) -> dict[Any, Scheme]:
        return self._node_frames[self.get_ntype_id(ntype)].schemes

    def edge_attr_schemes(self, etype: Any = None) -> dict[Any, Scheme]:
        return self._edge_frames[self.get_etype_id(etype)].schemes

    def set_n_initializer(
        self, initializer: Initializer, field: Any = None, ntype: str | None = None
    ) -> None:
        self._node_frames[self.get_ntype_id(ntype)].set_initializer(initializer, field)

    def set_e_initializer(
        self, initializer: Initializer, field: Any = None, etype: Any = None
    ) -> None:
        self._edge_frames[self.get_etype_id(etype)].set_initializer(initializer, field)

    def materialize_data(self) -> None:
        for frame in (*self._node_frames, *self._edge_frames):
            frame.tensors()

    def local_var(self: Self) -> Self:
        """The same graph, whose fields can be set without changing this one's."""
        new = self.__copy__()
        new._node_frames = [frame.clone() for frame in self._node_frames]
        new._edge_frames = [frame.clone() for frame in self._edge_frames]
        return new

    clone = local_var

    @contextmanager
    def local_scope(self) -> Iterator[None]:
        """Fields that are set within it are put back afterwards."""
        nodes, edges = self._node_frames, self._edge_frames
        self._node_frames = [frame.clone() for frame in nodes]
        self._edge_frames = [frame.clone() for frame in edges]
        try:
            yield
        finally:
            self._node_frames, self._edge_frames = nodes, edges

    def _batch(self) -> Members:
        if self._members is None:
            known = self._topology._known
            return known.get("alone") or known.setdefault("alone", Members.alone(self._topology))
        return self._members

    @property
    def batch_size(self) -> int:
        return len(self._batch().nodes[0])

    def batch_num_nodes(self, ntype: str | None = None) -> Tensor:
        sizes = self._batch().nodes[self.get_ntype_id(ntype)]
        return torch.tensor(sizes, dtype=self.idtype, device=self.device)

    def batch_num_edges(self, etype: Any = None) -> Tensor:
        sizes = self._batch().edges[self.get_etype_id(etype)]
        return torch.tensor(sizes, dtype=self.idtype, device=self.device)

    def set_batch_num_nodes(self, val: Any) -> None:
        old = self._batch()
        self._members = Members(_resized(old.nodes, val, self.get_ntype_id), old.edges)

    def set_batch_num_edges(self, val: Any) -> None:
        old = self._batch()
        self._members = Members(old.nodes, _resized(old.edges, val, self.get_etype_id))

    def to(self: Self, device: Any, **kwargs: Any) -> Self:
        """The graph and its fields on `device`."""
        if device is None or (place := _indexed(device)) == self.device:
            return self
        if place.type == "cpu" and (place := torch.device("cpu")) == self.device:
            return self
        if place.type not in ("cpu", "cuda"):
            raise DGLError(f"A graph can be on the CPU or on CUDA, not on {place}.")
        new = self.__copy__()
        new._topology, new._is_pinned = self._topology.moved(self.idtype, place), False
        new._node_frames = [frame.to(place, **kwargs) for frame in self._node_frames]
        new._edge_frames = [frame.to(place, **kwargs) for frame in self._edge_frames]
        return new

    def cpu(self: Self) -> Self:
        return self.to("cpu")

    def astype(self: Self, idtype: torch.dtype | None) -> Self:
        if idtype is None or idtype == self.idtype:
            return self
        require_idtype(idtype)
        if idtype is torch.int32 and max(*self._topology.counts, *self._topology.sizes) >= 2**31:
            raise DGLError("The graph is too large for int32 ids.")
        new = self.__copy__()
        new._topology = self._topology.moved(idtype, self.device)
        return new

    def pin_memory_(self: Self) -> Self:
        """Only marks the graph. The engine's uploads pass through its own pinned memory."""
        if self.device.type != "cpu":
            raise DGLError("The graph structure must be on CPU to be pinned.")
        self._is_pinned = True
        return self

    def unpin_memory_(self: Self) -> Self:
        self._is_pinned = False
        return self

    def is_pinned(self) -> bool:
        return self._is_pinned

    def record_stream(self: Self, stream: Any) -> Self:
        """For the fields. Each stream has its own copy of the edges."""
        for frame in (*self._node_frames, *self._edge_frames):
            for rows in frame.tensors().values():
                rows.record_stream(stream)
        return self

    def formats(self, formats: Any = None) -> Any:
        """The engine prepares what each operation needs, so a choice here is only remembered."""
        if formats is None:
            return {"created": list(self._formats[:1]), "not created": list(self._formats[1:])}
        names = [formats] if isinstance(formats, str) else list(formats)
        if not names or set(names) - set(Fields._formats):
            raise DGLError(f"Expect formats among {Fields._formats}, but got {formats}.")
        new = self.local_var()
        new._formats = tuple(own for own in Fields._formats if own in names)
        return new

    def create_formats_(self) -> None:
        """Does nothing, since the engine prepares each form on its first use."""


def _resized(old: Sequence[Sequence[int]], given: Any, number_of: Any) -> list[Sequence[int]]:
    new = list(old)
    for kind, sizes in given.items() if isinstance(given, Mapping) else [(None, given)]:
        new[number_of(kind)] = torch.as_tensor(sizes).long().reshape(-1).tolist()
    return new
