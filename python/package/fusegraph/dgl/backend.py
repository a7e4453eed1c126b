"""`dgl.backend`: DGL's names for PyTorch's functions."""

from typing import Any

import torch
from torch import Tensor

backend_name = "pytorch"
float16, bfloat16, float32, float64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
uint8, int8, int16, int32, int64 = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
bool = torch.bool


def tensor(data: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A number becomes a vector of one."""
    return torch.as_tensor([data] if isinstance(data, int | float) else data, dtype=dtype)


def unique(input: Tensor, return_inverse: Any = False, return_counts: Any = False) -> Any:
    own = input.to(torch.int8) if input.dtype is torch.bool else input
    return torch.unique(own, return_inverse=return_inverse, return_counts=return_counts)


_FUNCTIONS: dict[str, Any] = {
    "arange": lambda start, stop, dtype=int64, ctx=None: torch.arange(
        start, stop, dtype=dtype, device=ctx
    ),
    "argmax": lambda input, dim: input.argmax(dim),
    "argsort": lambda input, dim, descending: input.argsort(dim=dim, descending=descending),
    "as_scalar": lambda data: data.item(),
    "asnumpy": lambda input: (
        (input.to_dense() if input.is_sparse else input).detach().cpu().numpy()
    ),
    "astype": lambda input, ty: input.to(ty),
    "boolean_mask": lambda input, mask: input[torch.as_tensor(mask).bool()],
    "cat": lambda seq, dim: torch.cat(seq, dim),
    "clamp": lambda data, min_val, max_val: data.clamp(min_val, max_val),
    "clone": lambda input: input.clone(),
    "context": lambda input: input.device,
    "copy_to": lambda input, ctx, **kwargs: input.to(ctx, **kwargs),
    "cpu": lambda: torch.device("cpu"),
    "cumsum": lambda input, dim: input.cumsum(dim),
    "device_type": lambda ctx: torch.device(ctx).type,
    "dtype": lambda input: input.dtype,
    "equal": lambda x, y: x == y,
    "exp": lambda input: input.exp(),
    "full_1d": lambda length, fill_value, dtype, ctx: torch.full(
        (length,), fill_value, dtype=dtype, device=ctx
    ),
    "gather_row": lambda data, row_index: data.index_select(0, row_index.long()),
    "get_preferred_backend": lambda: backend_name,
    "is_tensor": torch.is_tensor,
    "logical_and": lambda input1, input2: input1 & input2,
    "logical_not": lambda input: ~input,
    "max": lambda input, dim: input.max(dim).values,
    "mean": lambda input, dim: input.mean(dim),
    "min": lambda input, dim: input.min(dim).values,
    "narrow_row": lambda x, start, stop: x[start:stop],
    "ndim": lambda input: input.dim(),
    "no_grad": torch.no_grad,
    "nonzero_1d": lambda input: input.nonzero().flatten(),
    "ones": lambda shape, dtype, ctx: torch.ones(shape, dtype=dtype, device=ctx),
    "rand_shuffle": lambda arr: arr[torch.randperm(len(arr))],
    "randint": lambda shape, dtype, ctx, low, high: torch.randint(
        low, high, shape, dtype=dtype, device=ctx
    ),
    "randn": torch.randn,
    "reduce_sum": lambda input: input.sum(),
    "repeat": lambda input, repeats, dim: input.repeat_interleave(repeats, dim),
    "reshape": lambda input, shape: input.reshape(shape),
    "scatter_row": lambda data, row_index, value: data.index_copy(0, row_index.long(), value),
    "shape": lambda input: input.shape,
    "softmax": lambda input, dim=-1: input.softmax(dim),
    "sort_1d": torch.sort,
    "split": lambda input, sizes_or_sections, dim: input.split(sizes_or_sections, dim),
    "sqrt": lambda input: input.sqrt(),
    "squeeze": lambda input, dim: input.squeeze(dim),
    "stack": lambda seq, dim: torch.stack(seq, dim),
    "sum": lambda input, dim, keepdims=False: input.sum(dim, keepdims),
    "swapaxes": lambda input, axis1, axis2: input.transpose(axis1, axis2),
    "uniform": lambda shape, dtype, ctx, low, high: torch.empty(
        shape, dtype=dtype, device=ctx
    ).uniform_(low, high),
    "unsqueeze": lambda input, dim: input.unsqueeze(dim),
    "zerocopy_from_numpy": lambda np_array: torch.as_tensor(np_array),
    "zerocopy_to_numpy": lambda input: input.detach().cpu().numpy(),
    "zeros": lambda shape, dtype, ctx: torch.zeros(shape, dtype=dtype, device=ctx),
    "zeros_like": torch.zeros_like,
}
globals().update(_FUNCTIONS)
_TYPES = "float16 bfloat16 float32 float64 uint8 int8 int16 int32 int64 bool".split()
data_type_dict = {name: getattr(torch, name) for name in _TYPES}
__all__ = ["backend_name", "data_type_dict", "tensor", "unique", *_TYPES, *_FUNCTIONS]  # noqa: PLE0604
