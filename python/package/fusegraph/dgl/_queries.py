"""The second layer of `DGLGraph`: questions about its edges."""

from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._bridge import CPU
from . import sparse
from ._errors import ALL, DGLError, is_all
from ._fields import Fields, prepare_tensor
from ._topology import Pair, spans


def broadcast_ends(src: Tensor, dst: Tensor) -> Pair:
    if len(src) != len(dst) and 1 not in (len(src), len(dst)):
        raise DGLError(f"Expect as many sources as destinations, but got {len(src)}, {len(dst)}.")
    first, second = torch.broadcast_tensors(src, dst)
    return first.contiguous(), second.contiguous()


class Queries(Fields):
    def _end(self, number: int, end: int, ids: Any) -> Tensor:
        """Ids of a relation's sources, for `end` 0, or of its destinations."""
        return self._ids(False, self._topology.schema.kinds[number][end], ids, "uv"[end])

    def _in_form(self, number: int, edges: Tensor | None, form: str) -> Any:
        if form not in ("all", "uv", "eid"):
            raise DGLError(f'Invalid form: {form}. Must be "all", "uv" or "eid".')
        topology = self._topology
        found = [] if form == "eid" else list(topology.ends(number))
        found = [(own.clone() if edges is None else own[edges]).to(self.idtype) for own in found]
        if form == "uv":
            return tuple(found)
        ids = topology.arange(topology.sizes[number]) if edges is None else edges.to(self.idtype)
        return ids if form == "eid" else (*found, ids)

    def all_edges(self, form: str = "uv", order: str | None = "eid", etype: Any = None) -> Any:
        number = self.get_etype_id(etype)
        if order not in (None, "eid", "srcdst"):
            raise DGLError(f'Invalid order: {order}. Must be "eid", "srcdst" or None.')
        edges = None
        if order == "srcdst":
            edges = self._topology.between(number, *self._topology.ends(number))[0].clone()
        return self._in_form(number, edges, form)

    def find_edges(self, eid: Any, etype: Any = None) -> Pair:
        number = self.get_etype_id(etype)
        return self._in_form(number, self._ids(True, number, eid, "eid"), "uv")

    def _incident(self, end: int, nodes: Any, form: str, etype: Any) -> Any:
        number = self.get_etype_id(etype)
        edges, _ = self._topology.incident(number, end, self._end(number, end, nodes))
        return self._in_form(number, edges, form)

    def in_edges(self, v: Any, form: str = "uv", etype: Any = None) -> Any:
        return self._incident(1, v, form, etype)

    def out_edges(self, u: Any, form: str = "uv", etype: Any = None) -> Any:
        return self._incident(0, u, form, etype)

    def predecessors(self, v: Any, etype: Any = None) -> Tensor:
        return self.in_edges(int(v), etype=etype)[0]

    def successors(self, v: Any, etype: Any = None) -> Tensor:
        return self.out_edges(int(v), etype=etype)[1]

    def _degrees(self, end: int, nodes: Any, etype: Any) -> Any:
        number = self.get_etype_id(etype)
        if is_all(nodes):
            return self._topology.degrees(number, end).to(self.idtype)
        starts, ids = self._topology.adjacency(number, end)[0], self._end(number, end, nodes)
        found = (starts[ids + 1] - starts[ids]).to(self.idtype)
        return int(found) if isinstance(nodes, Integral) else found

    def in_degrees(self, v: Any = ALL, etype: Any = None) -> Any:
        return self._degrees(1, v, etype)

    def out_degrees(self, u: Any = ALL, etype: Any = None) -> Any:
        return self._degrees(0, u, etype)

    def has_nodes(self, vid: Any, ntype: str | None = None) -> Any:
        ids = prepare_tensor(self, vid, "vid")
        if bool((ids < 0).any()):
            raise DGLError("All IDs must be non-negative integers.")
        found = ids < self._topology.counts[self.get_ntype_id(ntype)]
        return bool(found) if isinstance(vid, Integral) else found

    def _between(self, u: Any, v: Any, etype: Any) -> tuple[Tensor, ...]:
        number = self.get_etype_id(etype)
        ends = broadcast_ends(self._end(number, 0, u), self._end(number, 1, v))
        return *ends, *self._topology.between(number, *ends)

    def has_edges_between(self, u: Any, v: Any, etype: Any = None) -> Any:
        found = self._between(u, v, etype)[-1] > 0
        return bool(found) if isinstance(u, Integral) and isinstance(v, Integral) else found

    def edge_ids(self, u: Any, v: Any, return_uv: bool = False, etype: Any = None) -> Any:
        """Of several edges between a pair, the first; or with `return_uv` all, and their ends."""
        src, dst, order, first, counts = self._between(u, v, etype)
        if return_uv:
            edges = order[spans(first, counts)[0]]
            return self._in_form(self.get_etype_id(etype), edges, "all")
        if len(missing := (counts == 0).nonzero()):
            pair = int(src[missing[0]]), int(dst[missing[0]])
            raise DGLError(f"Error: {pair} does not form a valid edge.")
        found = order[first].to(self.idtype)
        return int(found) if isinstance(u, Integral) and isinstance(v, Integral) else found

    @property
    def is_multigraph(self) -> bool:
        topology = self._topology
        counts = (topology.between(r, *ends)[2] for r, ends in enumerate(topology.all_ends()))
        return any(bool((own > 1).any()) for own in counts)

    def _shape(self, number: int) -> tuple[int, int]:
        src, _, dst = self._topology.schema.relations[number]
        return self._topology.counts[src], self._topology.counts[dst]

    def adj(self, etype: Any = None, eweight_name: str | None = None) -> "sparse.SparseMatrix":
        """With a row for each source, and a column for each destination."""
        number = self.get_etype_id(etype)
        values = None if eweight_name is None else self._edge_frames[number].tensor(eweight_name)
        ends = torch.stack(self._in_form(number, None, "uv"))
        return sparse.spmatrix(ends, values, self._shape(number))

    def adjacency_matrix(self, etype: Any = None) -> "sparse.SparseMatrix":
        return self.adj(etype)

    def adj_external(
        self, transpose: bool = False, ctx: Any = CPU, scipy_fmt: Any = None, etype: Any = None
    ) -> Any:
        """`adj` as PyTorch's sparse tensor, or as SciPy's matrix."""
        number, step = self.get_etype_id(etype), -1 if transpose else 1
        ends, shape = torch.stack(self._topology.ends(number)[::step]), self._shape(number)[::step]
        if scipy_fmt is None:
            ones = torch.ones(ends.shape[1], device=ctx)
            return torch.sparse_coo_tensor(ends.to(ctx), ones, shape, check_invariants=False)
        if scipy_fmt not in ("coo", "csr"):
            raise DGLError(f'Expect scipy_fmt to be "coo" or "csr", but got {scipy_fmt}.')
        import scipy.sparse

        ends = ends.cpu()
        if scipy_fmt == "coo":
            return scipy.sparse.coo_matrix((ends.new_ones(len(ends[0])), tuple(ends)), shape)
        starts, order = (own.cpu() for own in self._topology.adjacency(number, int(transpose)))
        return scipy.sparse.csr_matrix((torch.ones_like(order), ends[1][order], starts), shape)

    def adj_tensors(self, fmt: str, etype: Any = None) -> tuple[Tensor, ...]:
        number = self.get_etype_id(etype)
        if fmt == "coo":
            return self._in_form(number, None, "uv")
        if fmt not in ("csr", "csc"):
            raise DGLError(f'Expect fmt to be "coo", "csr" or "csc", but got {fmt}.')
        starts, order = self._topology.adjacency(number, int(fmt == "csc"))
        others = self._topology.ends(number)[fmt == "csr"][order]
        return tuple(own.to(self.idtype, copy=True) for own in (starts, others, order))

    def inc(self, typestr: str, ctx: Any = CPU, etype: Any = None) -> Tensor:
        """The sparse matrix with a row for each node and a column for each edge."""
        number = self.get_etype_id(etype)
        (src, dst), shape = self._topology.ends(number), self._shape(number)
        edges, ones = torch.arange(len(src), device=src.device), torch.ones(len(src), device=ctx)
        if typestr in ("in", "out"):
            places, count = torch.stack([dst if typestr == "in" else src, edges]), typestr == "in"
            size = (shape[count], len(src))
        elif typestr == "both" and shape[0] == shape[1]:
            kept, size = src != dst, (shape[0], len(src))
            places = torch.stack([torch.cat([src[kept], dst[kept]]), edges[kept].repeat(2)])
            ones = torch.cat([-ones[: places.shape[1] // 2], ones[: places.shape[1] // 2]])
        else:
            raise DGLError(f'Expect "in", "out", or within one node type "both", not {typestr}.')
        return torch.sparse_coo_tensor(places.to(ctx), ones, size, check_invariants=False)

    incidence_matrix = inc
