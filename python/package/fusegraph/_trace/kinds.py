"""What the tracer knows of PyTorch's functions beyond their rules: which axes each one mixes.

A function that leaves axis 0 alone can run on the nodes' rows in place of the edges', and on all
nodes at once in place of each group of one degree.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .. import _torch_functions as functions
from .._axes import is_whole, listed, spelled_out
from .._products import parse_einsum

NONE = sys.maxsize
BOOLEAN = {*"lt le gt ge eq ne logical_not logical_and logical_or".split()}
CASTS = {
    "float": torch.float32,
    "double": torch.float64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "long": torch.int64,
    "int": torch.int32,
    "bool": torch.bool,
}
ELEMENTWISE = {
    *functions.ELEMENTWISE,
    *CASTS,
    *"""acos acosh addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_not
        bitwise_or bitwise_xor ceil clone contiguous cosh detach erf erfc exp2 expm1
        floor floor_divide fmod frac hardshrink isfinite isinf isnan lgamma logaddexp
        logical_xor logit nan_to_num remainder round sinc sinh softshrink tanhshrink
        threshold to trunc type type_as""".split(),
}
VIEWS = {
    *"""__getitem__ chunk expand flatten narrow permute select split squeeze transpose
        unbind unflatten unsqueeze view""".split()
}
# The position, keyword and default of the argument that names the axes.
_FIRST, _SECOND = (1, "dim", None), (2, "dim", None)
DIMS: dict[str, tuple[int, str, int | None]] = {
    **dict.fromkeys(
        """all amax amin any argmax argmin cumprod cumsum index_select log_softmax
        logsumexp max mean median min narrow prod select softmax squeeze std sum
        unflatten unsqueeze var""".split(),
        _FIRST,
    ),
    **dict.fromkeys(("norm", "vector_norm", "linalg_norm", "repeat_interleave"), _SECOND),
    **dict.fromkeys(("cat", "stack", "unbind"), (1, "dim", 0)),
    **dict.fromkeys(("chunk", "split", "tensor_split"), (2, "dim", 0)),
    **dict.fromkeys(("normalize", "cosine_similarity"), (2, "dim", 1)),
    **dict.fromkeys(("glu", "sort", "argsort"), (1, "dim", -1)),
    **dict.fromkeys(("cross", "topk"), (2, "dim", -1)),
    "flatten": (1, "start_dim", 0),
    "flip": (1, "dims", None),
    "roll": (2, "dims", None),
}
# Their other tensors are weights.
WEIGHTED = {*"batch_norm bilinear gru_cell layer_norm linear lstm_cell pad prelu".split()}
FILLED = {"zeros": 0, "ones": 1, "full": None}
_OTHERS = """embedding one_hot expand_as view_as reshape_as index_add index_add_
        scatter_add scatter_add_ scatter_reduce scatter_reduce_ new_tensor hstack""".split()
_OTHERS += [own for name in FILLED for own in (f"new_{name}", f"{name}_like")]

NAMES = functions.by_function([*ELEMENTWISE, *DIMS, *WEIGHTED, *_OTHERS]) | functions.NAMES
NAMES |= {Tensor.where: "where_self"}
IN_PLACE: dict[Callable[..., Any], Callable[..., Any]] = {
    own: getattr(space, name)
    for name in (*functions.ELEMENTWISE, "dropout")
    for space in (torch, Tensor, F)
    if hasattr(space, name) and (own := getattr(space, name + "_", None))
}
IN_PLACE = {own: pure for own, pure in IN_PLACE.items() if pure in NAMES}


def changes_in_place(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> bool:
    name = getattr(function, "__name__", "")
    if name.startswith("__"):
        return name == "__setitem__" or (name[2] == "i" and name[3:-2] in _AUGMENTED)
    return name.endswith("_") or bool(kwargs.get("inplace")) or kwargs.get("out") is not None


_AUGMENTED = "add sub mul truediv div floordiv mod pow and or xor lshift rshift".split()


def dims_of(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], rank: int
) -> list[int] | None:
    """The axes that a function of `DIMS` is given, or `None` for all."""
    position, keyword, default = DIMS[name]
    dim = args[position] if len(args) > position else kwargs.get(keyword, default)
    dims = list(dim) if isinstance(dim, Sequence) else [dim]
    if not dims or any(type(own) is not int for own in dims):
        return None
    rank += name in ("stack", "unsqueeze")
    return [own + rank if own < 0 else own for own in dims]


def first_mixed(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], rank: int) -> int:
    """The first axis that the function mixes, moves or resizes in an operand of `rank` axes.

    Sizes are as the rules take them, with -1 for axis 0.
    """
    if name in ELEMENTWISE or name in ("embedding", "one_hot"):
        return NONE
    if name == "squeeze" and len(args) == 1 and not kwargs:
        return 1
    if name in DIMS:
        return min(dims_of(name, args, kwargs, rank) or [0])
    if name == "transpose":
        return min(dim % rank for dim in (*args[1:], *kwargs.values()))
    if name == "permute":
        order = listed(args[1:] or [kwargs["dims"]])
        return next((axis for axis, dim in enumerate(order) if dim % rank != axis), NONE)
    if name in ("view", "expand", "repeat"):
        sizes, same = listed(args[1:]), 1 if name == "repeat" else -1
        return int(sizes[:1] == [same] and (name == "view" or len(sizes) == rank))
    if name == "__getitem__":
        items = spelled_out(args[1], rank)
        is_basic = sum(isinstance(item, Tensor | list) for item in items) <= 1
        return next((i for i, item in enumerate(items) if not is_whole(item)), NONE) * is_basic
    if name == "layer_norm":
        return rank - len(args[1])
    if name == "pad":
        return rank - len(args[1]) // 2
    if name == "batch_norm":
        return int(not kwargs.get("training", True))
    if name == "prelu":
        return NONE if args[1].numel() == 1 else 1
    return rank - 1 if name in WEIGHTED else 0


def keeps_rows(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], has_rows: Callable[[Any], bool]
) -> bool:
    """Whether each row of the result depends only on that row of the operands that `has_rows`,
    and on the whole of the others."""
    if name == "einsum":
        operands = listed(args[1:])
        terms, result = parse_einsum(args[0], [own.dim() for own in operands])
        places = [term.find(result[:1] or "?") for term in terms]
        return all(at == (0 if has_rows(own) else -1) for at, own in zip(places, operands))
    tensors = tensors_in((args, kwargs))
    own = [tensor for tensor in tensors if has_rows(tensor)]
    rank = max(tensor.dim() for tensor in own)
    if name == "matmul":
        if has_rows(args[0]) and not has_rows(args[1]) and args[1].dim() <= 2:
            return rank >= 2
    elif first_mixed(name, args, kwargs, rank) < 1:
        return False
    if name in ("cat", "stack"):
        return len(own) == len(tensors)
    if name in ("to", "type_as", "embedding", "index_select", "__getitem__"):
        return has_rows(args[0]) and (len(own) == 1 or name in ("to", "type_as"))
    if name in WEIGHTED:
        rows = tensors_in(args[: 2 if name in ("bilinear", "gru_cell", "lstm_cell") else 1])
        return len(rows) == len(own) and all(map(has_rows, rows))
    if name == "matmul" and rank < 3:
        return False
    return all(
        t.dim() == rank if has_rows(t) else t.dim() < rank or (t.dim() == rank and len(t) == 1)
        for t in tensors
    )


def tensors_in(tree: Any) -> list[Tensor]:
    found = []
    for item in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple | dict):
            found += tensors_in(item)
    return found


def mapped(tree: Any, change: Callable[[Any], Any], kind: Any = Tensor) -> Any:
    """The nested lists, tuples and dictionaries, with each item of `kind` changed."""
    if isinstance(tree, kind):
        return change(tree)
    if type(tree) in (list, tuple):
        return type(tree)([mapped(item, change, kind) for item in tree])
    if type(tree) is dict:
        return {key: mapped(item, change, kind) for key, item in tree.items()}
    if type(tree).__module__ == "torch.return_types":
        return type(tree)([mapped(item, change, kind) for item in tree])
    return tree
