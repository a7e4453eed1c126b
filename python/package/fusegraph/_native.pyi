from collections.abc import Callable, Sequence
from os import PathLike
from typing import TypeAlias, final

from torch import Tensor, UntypedStorage

_Triple: TypeAlias = tuple[str, str, str]
_Step: TypeAlias = tuple[str, list[int], list[int], object]
_View: TypeAlias = tuple[int, int, Sequence[int]]
_Call: TypeAlias = tuple[Program, Structure, Sequence[int], Sequence[int]]

@final
class Context:
    @staticmethod
    def cpu(threads: int, allocate: Callable[[int], UntypedStorage]) -> Context: ...
    @staticmethod
    def cuda(index: int, stream: int, allocate: Callable[[int], UntypedStorage]) -> Context: ...

@final
class Structure:
    def __new__(
        cls,
        nodes: Sequence[tuple[str, int]],
        edges: Sequence[tuple[_Triple, Tensor, Tensor]],
        members: Sequence[Sequence[int]] | None,
        context: Context | None,
    ) -> Structure: ...
    @staticmethod
    def batch(parts: Sequence[Structure]) -> Structure: ...
    def nodes(self) -> list[tuple[str, int]]: ...
    def relations(self) -> list[tuple[_Triple, int]]: ...
    def edges(self, context: Context, relation: int) -> list[Tensor]: ...
    def degrees(self, context: Context, relation: int, incoming: bool) -> Tensor: ...
    def has_unreached(self, relation: int) -> bool: ...
    def batch_size(self) -> int: ...
    def batch_num_nodes(self, node_type: str) -> list[int]: ...
    def batch_num_edges(self, relation: int) -> list[int]: ...

@final
class Program:
    def __new__(
        cls, task: str, steps: Sequence[_Step], roots: Sequence[int], views: Sequence[_View]
    ) -> Program: ...
    @property
    def reads_outputs(self) -> bool: ...

@final
class Plan:
    @property
    def fused_bytes(self) -> int: ...
    @property
    def materialized_bytes(self) -> int: ...

@final
class Recording:
    def backward(
        self, context: Context, saved: Sequence[Tensor], upstream: Sequence[Tensor | None]
    ) -> list[Tensor | None] | None: ...

def run(
    context: Context, call: _Call, tensors: Sequence[Tensor], wanted: Sequence[bool]
) -> tuple[list[Tensor], Recording]: ...
def explain(
    context: Context, call: _Call, tensors: Sequence[Tensor], wanted: Sequence[bool]
) -> Plan: ...
def load(
    context: Context, path: str | PathLike[str], indices: Sequence[int] | None
) -> tuple[list[tuple[Structure, list[dict[str, Tensor]]]], dict[str, Tensor], list[str]]: ...
def save(
    path: str | PathLike[str],
    graphs: Sequence[tuple[Structure, Sequence[dict[str, Tensor]]]],
    labels: dict[str, Tensor],
) -> list[str]: ...
def after_fork() -> None: ...
