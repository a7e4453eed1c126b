from collections.abc import Callable, Sequence
from os import PathLike
from typing import TypeAlias, final

from torch import UntypedStorage

_Capsule: TypeAlias = object
_Output: TypeAlias = tuple[UntypedStorage, str, int, list[int]]
_Triple: TypeAlias = tuple[str, str, str]
_Step: TypeAlias = tuple[str, list[int], list[int], object]
_Program: TypeAlias = tuple[str, Sequence[int], list[_Step], list[int]]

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
        edges: Sequence[tuple[_Triple, _Capsule, _Capsule]],
        members: Sequence[Sequence[int]] | None,
    ) -> Structure: ...
    @staticmethod
    def batch(parts: Sequence[Structure]) -> Structure: ...
    def nodes(self) -> list[tuple[str, int]]: ...
    def relations(self) -> list[tuple[_Triple, int]]: ...
    def edges(self, context: Context, relation: int) -> list[_Output]: ...
    def degrees(self, context: Context, relation: int, incoming: bool) -> _Output: ...
    def batch_size(self) -> int: ...
    def batch_num_nodes(self, node_type: str) -> list[int]: ...
    def batch_num_edges(self, relation: int) -> list[int]: ...

@final
class Recording:
    @property
    def context(self) -> Context: ...
    def backward(self, upstream: Sequence[_Capsule | None]) -> list[_Output]: ...

def run(
    context: Context,
    structure: Structure,
    program: _Program,
    capsules: Sequence[_Capsule],
    wanted: Sequence[bool],
) -> tuple[list[_Output], Recording]: ...
def load(
    context: Context, path: str | PathLike[str], indices: Sequence[int] | None
) -> tuple[list[tuple[Structure, list[dict[str, _Output]]]], dict[str, _Output], list[str]]: ...
def save(
    path: str | PathLike[str],
    graphs: Sequence[tuple[Structure, Sequence[dict[str, _Capsule]]]],
    labels: dict[str, _Capsule],
) -> list[str]: ...
def after_fork() -> None: ...
