from collections.abc import Callable, Sequence
from os import PathLike
from typing import TypeAlias, final

from torch import Tensor, UntypedStorage, dtype

_Triple: TypeAlias = tuple[str, str, str]
_Step: TypeAlias = tuple[str, list[int], list[int], object]
_View: TypeAlias = tuple[int, int, Sequence[int]]
_Call: TypeAlias = tuple[Program, Structure, Sequence[int], Sequence[int]]
_Order: TypeAlias = tuple[Sequence[bool], Sequence[bool]]
_Mode: TypeAlias = tuple[dtype | None, Sequence[_Order]]
_Limits: TypeAlias = tuple[float | None, int | None, bool]
_Derived: TypeAlias = tuple[Structure, list[Tensor | None]]

VERSION: str

@final
class Context:
    @staticmethod
    def cpu(threads: int, allocate: Callable[[int], UntypedStorage]) -> Context: ...
    def allow_tf32(self, allowed: bool) -> None: ...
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
class Types:
    def __new__(cls, types: Tensor) -> Types: ...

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
        self,
        context: Context,
        saved: Sequence[Tensor],
        upstream: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Tensor | None] | None: ...

@final
class Sampler:
    def __new__(
        cls,
        context: Context,
        structure: Structure,
        fanouts: Sequence[Sequence[int]],
        weights: Sequence[Tensor | None],
        replace: bool,
    ) -> Sampler: ...
    def sample(self, seeds: Sequence[tuple[str, Tensor]], seed: int) -> Sample: ...
    def sample_edges(
        self, relation: int, edges: Tensor, negatives: int, seed: int
    ) -> tuple[Sample, Structure, Structure]: ...

@final
class Sample:
    def blocks(self) -> list[Structure]: ...
    def nodes(self, context: Context, block: int, node_type: str, sources: bool) -> Tensor: ...
    def edge_ids(self, context: Context, block: int, relation: int) -> Tensor: ...
    def gather(self, context: Context, node_type: str, rows: Tensor) -> Tensor: ...

@final
class Store:
    def __new__(
        cls, context: Context, rows: Tensor, cache_bytes: int, uses: Sequence[int] | None
    ) -> Store: ...
    def cached_rows(self) -> int: ...
    def inputs(self, sample: Sample, node_type: str) -> Tensor: ...

def run(
    context: Context, call: _Call, tensors: Sequence[Tensor], wanted: Sequence[bool], mode: _Mode
) -> tuple[list[Tensor], Recording]: ...
def explain(
    context: Context, call: _Call, tensors: Sequence[Tensor], wanted: Sequence[bool], mode: _Mode
) -> Plan: ...
def neighbors(
    context: Context,
    positions: Tensor,
    limits: _Limits,
    sizes: Sequence[int] | None,
    cells: Tensor | None,
    periodic: Sequence[Sequence[bool]],
) -> tuple[Structure, Tensor | None]: ...
def load(
    context: Context, path: str | PathLike[str], indices: Sequence[int] | None
) -> tuple[list[tuple[Structure, list[dict[str, Tensor]]]], dict[str, Tensor], list[str]]: ...
def save(
    path: str | PathLike[str],
    graphs: Sequence[tuple[Structure, Sequence[dict[str, Tensor]]]],
    labels: dict[str, Tensor],
) -> list[str]: ...
def load_tensors(context: Context, path: str | PathLike[str]) -> dict[str, Tensor]: ...
def save_tensors(path: str | PathLike[str], tensors: dict[str, Tensor]) -> list[str]: ...
def transform(
    context: Context, structure: Structure, name: str, ids: Sequence[Tensor | None]
) -> _Derived: ...
def to_simple(context: Context, structure: Structure) -> tuple[Structure, list[Tensor]]: ...
def to_block(
    context: Context, structure: Structure, destinations: Sequence[Tensor | None] | None
) -> _Derived: ...
def unbatch(context: Context, structure: Structure) -> list[_Derived]: ...
def after_fork() -> None: ...
