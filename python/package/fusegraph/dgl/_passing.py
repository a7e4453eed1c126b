"""The fourth layer of `DGLGraph`: message passing."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._trace import lowering
from .._trace.effects import side_effect
from .._trace.standin import real
from ._changes import Changes
from ._errors import ALL, EID, NID, DGLError, is_all, translated
from ._messages import Relation, checked, messages
from ._reducers import Columns, Pending, across, applied, finished, reduced
from ._report import entry_of
from ._topology import block_schema
from .function import BuiltinFunction, MessageFunction, ReduceFunction
from .udf import EdgeBatch, NodeBatch

_CROSS = ("sum", "mean", "max", "min", "stack")


def _passed(
    relation: Relation, message: Any, reduce: Any, apply: Any = None, is_whole: bool = True
) -> Pending:
    pending = reduced(relation, reduce, messages(relation, message), is_whole)
    return pending if apply is None else Pending.done(finished(relation, apply, pending.take()))


class Passing(Changes):
    def _relation(self, number: int) -> Relation:
        src, _, dst = self._topology.schema.relations[number]
        frames = self._node_frames[src], self._edge_frames[number], self._node_frames[dst]
        return Relation(self, self._topology, number, frames)

    def _able(self, function: Any, *others: Any) -> list[int]:
        """The relations that have the fields of a built-in message, when none is named."""
        if not all(isinstance(own, BuiltinFunction) for own in (function, *others)):
            raise DGLError(
                "User defined functions are not supported on several edge types at once. Name "
                "an edge type, or use multi_update_all."
            )
        relations = map(self._relation, range(len(self._edge_frames)))
        read = list(zip(function.sides, function.fields))
        found = [own.number for own in relations if all(k in own.frames[s] for s, k in read)]
        if not found:
            raise DGLError(f"No edge type has the fields {function.fields} of {function.name}.")
        return found

    def _part(self, number: int, edges: Tensor, src: Any = None, dst: Any = None) -> Relation:
        """Some edges of a relation. `src` and `dst` are sorted ids to number its ends by."""
        whole, ends = self._relation(number), self._topology.ends(number)
        frames, pair = [], []
        for side, ids, nodes in zip("uv", ends, (src, dst)):
            chosen = None if nodes is None else nodes.to(self.idtype)
            frames.append(whole.frames[side].subframe(chosen, NID))
            pair.append(ids[edges] if nodes is None else torch.searchsorted(nodes, ids[edges]))
        schema = block_schema(whole.name[:1], whole.name[2:], [whole.name])
        counts = [frame.num_rows for frame in frames]
        topology = self._topology.rebuilt([(pair[0], pair[1])], counts, schema)
        data = whole.frames["e"].subframe(edges.to(self.idtype), EID)
        return Relation(self, topology, 0, (frames[0], data, frames[1]))

    def apply_nodes(self, func: Any, v: Any = ALL, ntype: str | None = None) -> None:
        number = self.get_ntype_id(ntype)
        ids = None if is_all(v) else self._ids(False, number, v, "v").to(self.idtype)
        frame = self._node_frames[number]
        found = applied(
            func,
            self.ntypes[number],
            frame if ids is None else frame.subframe(ids),
            lambda: self._topology.arange(frame.num_rows) if ids is None else ids,
        )
        self._write(False, number, ALL if ids is None else ids, found)

    def apply_edges(self, func: Any, edges: Any = ALL, etype: Any = None) -> None:
        """On all edges, each result stays an expression until something needs its rows."""
        several = etype is None and len(self._edge_frames) > 1
        for number in self._able(func) if several else [self.get_etype_id(etype)]:
            frame = self._edge_frames[number]
            if is_all(edges):
                for name, value in messages(self._relation(number), func, names_ids=False).items():
                    frame[name] = value
                continue
            ids = self._chosen(True, number, edges)
            if callable(func) and len(ids) <= max(self._shape(number)):
                # A row for each of so few edges takes less than a row for each node.
                entry_of(func).calls += 1
                found = checked(func(self._batch_of(number, ids)), len(ids), func, "edges")
            else:
                found = {k: x.rows() for k, x in messages(self._part(number, ids), func).items()}
            frame.update_rows(ids, found)

    def _batch_of(self, number: int, ids: Tensor) -> EdgeBatch:
        (src, dst), frames = self._topology.ends(number), self._relation(number).frames
        return EdgeBatch(
            self,
            self.canonical_etypes[number],
            len(ids),
            lambda: self._in_form(number, ids, "all"),
            *(frames[side].subframe(own) for side, own in zip("uev", (src[ids], ids, dst[ids]))),
        )

    def update_all(
        self, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Any = None
    ) -> None:
        if etype is not None or len(self._edge_frames) == 1:
            relation = self._relation(self.get_etype_id(etype))
            found = _passed(relation, message_func, reduce_func, apply_node_func).take()
            relation.frames["v"].columns.update(found)
            return
        numbers, names = self._able(message_func, reduce_func), self.canonical_etypes
        if reduce_func.name == "mean":
            raise NotImplementedError(
                "update_all cannot take the mean over several edge types; use multi_update_all."
            )
        functions = {names[number]: (message_func, reduce_func) for number in numbers}
        self.multi_update_all(functions, reduce_func.name, apply_node_func)

    def multi_update_all(
        self, etype_dict: Mapping[Any, Any], cross_reducer: Any, apply_node_func: Any = None
    ) -> None:
        """Relations with the same attention between the same nodes share one call."""
        if not callable(cross_reducer) and cross_reducer not in _CROSS:
            raise DGLError(f"Invalid cross type reducer {cross_reducer!r}; use one of {_CROSS}.")
        passes: list[tuple[int, Pending, bool]] = []
        harmless = None
        for etype, given in etype_dict.items():
            if not isinstance(given, tuple | list) or len(given) not in (2, 3):
                raise DGLError(
                    f'Expect (message, reduce) or (message, reduce, apply) for "{etype}".'
                )
            number = self.get_etype_id(etype)
            if passes and given != harmless and any(map(_may_change_tensors, given)):
                _run(passes)
            elif passes:
                harmless = given
            skips = isinstance(given[1], ReduceFunction) and given[1].name == cross_reducer
            passes.append((number, _passed(self._relation(number), *given), skips))
        _run(passes)
        if cross_reducer == "stack":
            passes.sort(key=lambda own: own[0])
        by_type: dict[int, list[tuple[int, Pending, bool]]] = {}
        for own in passes:
            by_type.setdefault(self._topology.schema.relations[own[0]][2], []).append(own)
        found = {kind: self._merged(cross_reducer, own) for kind, own in by_type.items()}
        for kind, columns in found.items():
            self._node_frames[kind].columns.update(columns)
            if apply_node_func is not None:
                prefix = "DST/" if self.is_block else ""
                self.apply_nodes(apply_node_func, ALL, prefix + self.ntypes[kind])

    def _merged(self, how: Any, passes: list[tuple[int, Pending, bool]]) -> Columns:
        results = [(number, pending.take(callable(how))) for number, pending, _ in passes]
        skips = how in ("max", "min") and all(own[2] for own in passes)
        merged = {}
        for name in dict.fromkeys(name for _, columns in results for name in columns):
            numbers, parts = zip(*[(r, own[name]) for r, own in results if name in own])
            if len(parts) == 1 and how != "stack":
                pending = next(own for number, own, _ in passes if number == numbers[0])
                merged[name] = pending.takers[name](True)
                continue
            if len({own.shape for own in parts}) > 1 and not callable(how):
                shapes = [list(own.shape) for own in parts]
                raise DGLError(f'The edge types give "{name}" the different shapes {shapes}.')
            reached = [self._topology.degrees(r, 1) > 0 for r in numbers] if skips else None
            merged[name] = across(how, parts, reached)
        return merged

    def _send(self, number: int, edges: Tensor, receivers: Tensor | None, *functions: Any) -> None:
        src, dst = (ids[edges] for ids in self._topology.ends(number))
        receivers = (dst if receivers is None else receivers).unique()
        if len(receivers):
            part = self._part(number, edges, src.unique(), receivers)
            found = _passed(part, *functions, is_whole=False).take(may_change=False)  # type: ignore[misc]
            self._relation(number).frames["v"].update_rows(receivers, found)

    def send_and_recv(
        self,
        edges: Any,
        message_func: Any,
        reduce_func: Any,
        apply_node_func: Any = None,
        etype: Any = None,
    ) -> None:
        number = self.get_etype_id(etype)
        ids = self._chosen(True, number, edges)
        self._send(number, ids, None, message_func, reduce_func, apply_node_func)

    def pull(
        self,
        v: Any,
        message_func: Any,
        reduce_func: Any,
        apply_node_func: Any = None,
        etype: Any = None,
    ) -> None:
        number = self.get_etype_id(etype)
        nodes = self._end(number, 1, v)
        edges = self._topology.incident(number, 1, nodes)[0]
        self._send(number, edges, nodes, message_func, reduce_func, apply_node_func)

    def push(
        self,
        u: Any,
        message_func: Any,
        reduce_func: Any,
        apply_node_func: Any = None,
        etype: Any = None,
    ) -> None:
        edges = self.out_edges(u, form="eid", etype=etype)
        self.send_and_recv(edges, message_func, reduce_func, apply_node_func, etype)

    def prop_nodes(
        self,
        nodes_generator: Iterable[Any],
        message_func: Any,
        reduce_func: Any,
        apply_node_func: Any = None,
        etype: Any = None,
    ) -> None:
        for nodes in nodes_generator:
            self.pull(nodes, message_func, reduce_func, apply_node_func, etype)

    def prop_edges(
        self,
        edges_generator: Iterable[Any],
        message_func: Any,
        reduce_func: Any,
        apply_node_func: Any = None,
        etype: Any = None,
    ) -> None:
        for edges in edges_generator:
            self.send_and_recv(edges, message_func, reduce_func, apply_node_func, etype)

    def filter_nodes(self, predicate: Any, nodes: Any = ALL, ntype: str | None = None) -> Tensor:
        number = self.get_ntype_id(ntype)
        frame, ids = self._node_frames[number], self.nodes(ntype)
        if not is_all(nodes):
            ids = self._ids(False, number, nodes, "nodes").to(self.idtype)
            frame = frame.subframe(ids)
        batch = NodeBatch(self.ntypes[number], ids.__len__, lambda: ids, frame)
        return _where(ids, predicate(batch))

    def filter_edges(self, predicate: Any, edges: Any = ALL, etype: Any = None) -> Tensor:
        number = self.get_etype_id(etype)
        if is_all(edges):
            ids = self.all_edges("eid", etype=etype).long()
            return _where(ids, predicate(self._batch_of(number, ids)))
        ids = self._chosen(True, number, edges)
        return _where(ids.to(self.idtype), predicate(self._batch_of(number, ids)))


def _where(ids: Tensor, mask: Tensor) -> Tensor:
    if mask.numel() != len(ids):
        raise DGLError(f"A predicate gave shape {list(mask.shape)} for {len(ids)} items.")
    return ids[real(mask).reshape(-1).bool()]


def _may_change_tensors(function: Any) -> bool:
    is_own = function is not None and not isinstance(function, MessageFunction | ReduceFunction)
    return is_own and side_effect(function) is not None


def _run(passes: list[tuple[int, Pending, bool]]) -> None:
    with translated:
        lowering.run([job for _, pending, _ in passes for job in pending.jobs])
