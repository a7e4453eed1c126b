"""The part of `dgl.sparse` that `g.adj()` needs: a matrix of coordinates, and its products."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .._convert import from_edge_index
from .._graph import Graph, grouping
from .._trace.standin import real
from ._errors import DGLError, translated, unsupported
from ._topology import spans

__all__ = [
    "SparseMatrix",
    "diag",
    "from_coo",
    "from_csc",
    "from_csr",
    "identity",
    "matmul",
    "spmatrix",
    "spmm",
    "spspmm",
    "val_like",
]


class SparseMatrix:
    """Element `i` is `val[i]`, at `row[i]` and `col[i]`. Repeated places add up."""

    def __init__(self, row: Tensor, col: Tensor, val: Tensor, shape: Sequence[int]) -> None:
        if not len(row) == len(col) == len(val):
            raise DGLError(f"{len(row)} rows, {len(col)} columns and {len(val)} values do not fit.")
        self.row, self.col, self.val, self.shape = row, col, real(val), (shape[0], shape[1])

    nnz = property(lambda self: len(self.val))
    dtype = property(lambda self: self.val.dtype)
    device = property(lambda self: self.val.device)
    T = property(lambda self: self.transpose())

    def __getattr__(self, name: str) -> Any:
        if name in _ABSENT:
            raise unsupported(f"SparseMatrix.{name}")
        raise AttributeError(f"'SparseMatrix' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"SparseMatrix(indices={self.indices()}, values={self.val}, shape={self.shape})"

    def coo(self) -> tuple[Tensor, Tensor]:
        return self.row, self.col

    def indices(self) -> Tensor:
        return torch.stack(self.coo())

    def csr(self) -> tuple[Tensor, Tensor, Tensor]:
        """Where each row starts, the columns, and the position of each one's value."""
        order, counts = self.row.argsort(stable=True), self.row.bincount(minlength=self.shape[0])
        starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        return starts.to(self.row.dtype), self.col[order], order.to(self.row.dtype)

    def csc(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.transpose().csr()

    def transpose(self) -> "SparseMatrix":
        return SparseMatrix(self.col, self.row, self.val, self.shape[::-1])

    t = transpose

    def to(self, device: Any = None, dtype: Any = None) -> "SparseMatrix":
        val = self.val.to(device=device, dtype=dtype)
        return SparseMatrix(self.row.to(val.device), self.col.to(val.device), val, self.shape)

    def to_dense(self) -> Tensor:
        blank = self.val.new_zeros(*self.shape, *self.val.shape[1:])
        return blank.index_put((self.row.long(), self.col.long()), self.val, accumulate=True)

    def coalesce(self) -> "SparseMatrix":
        """With each place once, in the order of rows and columns."""
        width = max(self.shape[1], 1)
        keys, places = (self.row.long() * width + self.col).unique(return_inverse=True)
        with translated:
            val = ops.copy_u_sum(grouping(places, len(keys)), self.val)
        keys = keys.to(self.row.dtype)
        return SparseMatrix(keys // width, keys % width, val, self.shape)

    def has_duplicate(self) -> bool:
        return len((self.row.long() * self.shape[1] + self.col).unique()) < self.nnz

    @cached_property
    def _graph(self) -> Graph:
        return from_edge_index(torch.stack([self.col, self.row]), self.shape[::-1])

    def sum(self, dim: int | None = None) -> Tensor:
        if dim is None:
            return self.val.sum(0)
        return ops.copy_e_sum((self if dim % 2 else self.transpose())._graph, self.val)

    def softmax(self, dim: int = 1) -> "SparseMatrix":
        norm_by: Any = "dst" if dim % 2 else "src"
        return val_like(self, ops.edge_softmax(self._graph, self.val, norm_by=norm_by))

    def __add__(self, other: "SparseMatrix") -> "SparseMatrix":
        if not isinstance(other, SparseMatrix) or other.shape != self.shape:
            raise DGLError(f"Only another sparse matrix of shape {self.shape} can be added.")
        row, col, val = (torch.cat([vars(self)[k], vars(other)[k]]) for k in ("row", "col", "val"))
        return SparseMatrix(row, col, val, self.shape).coalesce()

    def __mul__(self, factor: Any) -> "SparseMatrix":
        if isinstance(factor, SparseMatrix):
            raise unsupported("The element-wise product of sparse matrices")
        return val_like(self, self.val * factor)

    __rmul__ = __mul__

    def __pow__(self, exponent: float) -> "SparseMatrix":
        return val_like(self, self.val**exponent)

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def cpu(self) -> "SparseMatrix":
        return self.to("cpu")

    def cuda(self) -> "SparseMatrix":
        return self.to("cuda")


_ABSENT = """compact double float index_select int is_diag long range_select reduce sample smax
    smean smin sprod""".split()


def from_coo(
    row: Tensor, col: Tensor, val: Tensor | None = None, shape: Any = None
) -> SparseMatrix:
    """By default the values are ones, and the shape is the least that fits."""
    val = torch.ones(len(row), device=row.device) if val is None else val
    shape = shape or [int(own.max()) + 1 if len(own) else 0 for own in (row, col)]
    return SparseMatrix(row, col, val, shape)


def spmatrix(indices: Tensor, val: Tensor | None = None, shape: Any = None) -> SparseMatrix:
    """`from_coo` for `[2, elements]` places."""
    return from_coo(indices[0], indices[1], val, shape)


def from_csr(
    indptr: Tensor, indices: Tensor, val: Tensor | None = None, shape: Any = None
) -> SparseMatrix:
    """From where each row starts, and the columns."""
    shape = shape or (len(indptr) - 1, int(indices.max()) + 1 if len(indices) else 0)
    return from_coo(torch.repeat_interleave(indptr.diff()), indices, val, shape)


def from_csc(
    indptr: Tensor, indices: Tensor, val: Tensor | None = None, shape: Any = None
) -> SparseMatrix:
    """From where each column starts, and the rows."""
    return from_csr(indptr, indices, val, shape and shape[::-1]).transpose()


def val_like(mat: SparseMatrix, val: Tensor) -> SparseMatrix:
    """The same places with other values."""
    return SparseMatrix(mat.row, mat.col, val, mat.shape)


def diag(val: Tensor, shape: Any = None) -> SparseMatrix:
    """The matrix with that diagonal."""
    ids = torch.arange(len(val), device=val.device)
    return SparseMatrix(ids, ids, val, shape or (len(val), len(val)))


def identity(
    shape: Any, d: int | None = None, dtype: Any = None, device: Any = None
) -> SparseMatrix:
    """Ones on the diagonal, each `d` wide if that is given."""
    return diag(
        torch.ones(min(shape), *([] if d is None else [d]), dtype=dtype, device=device), shape
    )


def spmm(A: SparseMatrix, X: Tensor) -> Tensor:
    """The product with a dense matrix, by the engine."""
    with translated:
        return ops.u_mul_e_sum(A._graph, real(X), A.val)


def spspmm(A: SparseMatrix, B: SparseMatrix) -> SparseMatrix:
    """The product of two sparse matrices. It takes memory for each pair of factors."""
    if A.shape[1] != B.shape[0]:
        raise DGLError(f"Matrices of shapes {A.shape} and {B.shape} cannot be multiplied.")
    starts, columns, order = B.csr()
    right, left = spans(starts[A.col].long(), starts.diff()[A.col].long())
    val, shape = A.val[left] * B.val[order[right]], (A.shape[0], B.shape[1])
    return SparseMatrix(A.row[left], columns[right].to(A.row.dtype), val, shape).coalesce()


def matmul(A: Any, B: Any) -> Any:
    """The product of two matrices, of which the second is sparse only if the first is."""
    if not isinstance(A, SparseMatrix):
        return torch.matmul(A, B)
    return spspmm(A, B) if isinstance(B, SparseMatrix) else spmm(A, B)
