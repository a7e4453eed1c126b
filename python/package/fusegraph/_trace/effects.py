"""Finds a reducer's side effects before it runs.

DGL calls a reducer once for each degree, and a trace calls it once in all, so one that counts or
records must not be traced. Its bytecode is read, with that of the user's functions that it names.
"""

import dis
import functools
import os
import sysconfig
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch

_MUTATORS = {"append", "appendleft", "extend", "insert", "put", "setdefault", "update", "write"}
_OUTER = {"LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF"}
_TRUSTED = (os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__)))


@functools.lru_cache(maxsize=1024)
def _effect(code: CodeType) -> str | None:
    steps = [own for own in dis.get_instructions(code) if own.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        name, target = step.opname, step.argval

        def is_outer(back: int, index: int = index) -> bool:
            own = steps[max(index - back, 0)]
            return own.opname in _OUTER and own.argval not in code.co_cellvars

        if name in ("STORE_ATTR", "STORE_GLOBAL"):
            return f"an assignment to {target}"
        if name == "STORE_DEREF" and target in code.co_freevars:
            return f"an assignment to {target}"
        if name == "LOAD_GLOBAL" and target == "print":
            return "print"
        if name in ("LOAD_METHOD", "LOAD_ATTR") and is_outer(1):
            if target in _MUTATORS or (target.endswith("_") and not target.startswith("_")):
                if steps[index - 1].argval not in ("torch", "th", "F", "functional"):
                    return f"{steps[index - 1].argval}.{target}"
        # `outer[key] = x`, and `outer[key] += x`, whose operands are put in order first.
        if name == "STORE_SUBSCR" and (
            is_outer(2) or steps[index - 1].opname in ("SWAP", "ROT_THREE")
        ):
            return "an assignment to an item"
    inner = (own for own in code.co_consts if isinstance(own, CodeType))
    return next(filter(None, map(_effect, inner)), None)


@functools.lru_cache(maxsize=1024)
def _is_foreign(path: str) -> bool:
    standard = path.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in path
    return standard or path.startswith(_TRUSTED)


def side_effect(function: Callable[..., Any], depth: int = 3) -> str | None:
    """The first one that is found, in words."""
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, torch.nn.Module):
        function = function.forward
    elif not hasattr(function, "__code__"):
        function = getattr(function, "__call__", function)  # noqa: B004
    owner, code = getattr(function, "__self__", None), getattr(function, "__code__", None)
    if not isinstance(code, CodeType) or _is_foreign(code.co_filename):
        return None
    if (found := _effect(code)) or depth == 0:
        return found
    cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    owners = [own for own in (owner, *cells) if own is not None]
    named: list[Any] = [own for own in cells if isinstance(own, FunctionType)]
    for name in code.co_names:
        if isinstance(own := function.__globals__.get(name), FunctionType):
            named.append(own)
        for holder in owners:
            if isinstance(own := getattr(type(holder), name, None), FunctionType):
                named.append(own.__get__(holder))
    others = (own for own in named if own.__code__ is not code)
    return next(filter(None, (side_effect(own, depth - 1) for own in others)), None)


def _is_filled(cell: Any) -> bool:
    try:
        return cell.cell_contents is not None
    except ValueError:
        return False
