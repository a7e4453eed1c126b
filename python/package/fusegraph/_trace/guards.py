"""Lists all that a simple function can read besides its arguments.

If none of that has changed, the function would do again what it did, so its trace can be reused.
Its bytecode is held against short lists of what is understood. A function with anything else, such
as an assignment to an attribute, a list from outside, or arithmetic on the number of edges, has no
guard, and is traced on every call.
"""

import builtins
import dis
import functools
import math
from collections.abc import Hashable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from . import kinds

Chain = tuple[str, str, tuple[str, ...]]
"""Where a name is looked up, the name, and the attributes that are then taken."""

_PLAIN = {type(None), bool, int, float, str, torch.dtype, torch.device}
_LOCAL = tuple(
    """BINARY_ BUILD_ CALL_FUNCTION CALL_KW CALL_METHOD COMPARE_OP CONTAINS_OP COPY DUP_TOP INPLACE_
    IS_OP JUMP KW_NAMES LIST_EXTEND LOAD_CONST LOAD_SMALL_INT POP_JUMP POP_TOP RETURN_CONST
    RETURN_VALUE ROT_ STORE_SUBSCR SWAP TO_BOOL UNARY_ UNPACK_SEQUENCE""".split()
)
_IDLE = {"CACHE", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "RESUME"}
_FUNCTIONS = {*kinds.NAMES, torch.ones, torch.zeros, torch.full, len, math.sqrt, math.log, math.exp}
_ATTRIBUTES = {own.__name__ for own in kinds.NAMES if not own.__name__.startswith("_")}
_ATTRIBUTES |= {*"src dst data mailbox dtype device values T mT ndim dim".split()}
# Their first argument is the number of rows, which the tracer does not put into the expression.
_SIZED = {*"ones zeros full new_ones new_zeros new_full view reshape expand".split()}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MISSING = object()


def _instructions(code: CodeType) -> list[tuple[str, Any]]:
    """With one spelling for all versions of Python. A jump's target gets a step of its own."""
    found: list[tuple[str, Any]] = []
    for step in dis.get_instructions(code):
        found += [("JUMP", None)] * step.is_jump_target
        name = step.opname.replace("_BORROW", "").replace("_CHECK", "")
        if name.count("_FAST") == 2:
            first, second = name.split("_FAST")[:2]
            found += [(f"{first}_FAST", step.argval[0]), (f"{second[1:]}_FAST", step.argval[1])]
        elif name not in _IDLE:
            found.append(("LOAD_ATTR" if name == "LOAD_METHOD" else name, step.argval))
    return found


@functools.lru_cache(maxsize=1024)
def _chains(code: CodeType, is_method: bool) -> tuple[Chain, ...] | None:
    steps: list[tuple[str, Any]] = [*_instructions(code), ("JUMP", None)]
    found, index = [], 0
    owner = code.co_varnames[0] if is_method and code.co_argcount else None
    if code.co_cellvars or (is_method and owner is None):
        return None

    def is_sized(at: int) -> bool:
        return steps[at][0] == "LOAD_ATTR" and steps[at][1] in _SIZED

    while index < len(steps):
        (name, target), start = steps[index], index
        index += 1
        if name in ("LOAD_GLOBAL", "LOAD_DEREF") or (name == "LOAD_FAST" and target == owner):
            while steps[index][0] == "LOAD_ATTR":
                index += 1
            found.append((name, target, tuple(own[1] for own in steps[start + 1 : index])))
            is_known = target != "len" or is_sized(start - 1)
        elif name == "LOAD_ATTR" and target in ("shape", "size"):
            kind, axis = steps[index]
            is_axis = kind in ("LOAD_CONST", "LOAD_SMALL_INT") and type(axis) is int
            is_taken = is_axis and steps[index + 1][0].startswith(("BINARY_", "CALL"))
            is_known = is_taken and (axis > 0 or is_sized(start - 2))
        elif name == "LOAD_ATTR":
            is_known = target in _ATTRIBUTES
        elif name == "STORE_FAST":
            is_known = target != owner
        else:
            is_known = name in ("LOAD_FAST", "CALL") or name.startswith(_LOCAL)
        if not is_known:
            return None
    return tuple(dict.fromkeys(found))


def _attribute(owner: Any, name: str) -> Any:
    """Without running any code, such as a property's."""
    kind, own = type(owner), getattr(owner, "__dict__", {})
    if kind is ModuleType:
        return own.get(name, _MISSING)
    inherited: Any = getattr(kind, name, _MISSING)
    is_bare = inherited is _MISSING or type(inherited) in (FunctionType, *_PLAIN)
    if not is_bare or kind.__getattribute__ is not object.__getattribute__:
        return _MISSING
    if name in own:
        return own[name]
    if inherited is not _MISSING:
        # A static method would look like any other.
        holder = next(vars(base) for base in kind.__mro__ if name in vars(base))
        is_method = type(holder[name]) is FunctionType
        return MethodType(inherited, owner) if is_method else inherited
    if getattr(kind, "__getattr__", None) is nn.Module.__getattr__:
        for table in ("_parameters", "_buffers", "_modules"):
            if name in own[table]:
                return own[table][name]
    return _MISSING


def _module(layer: nn.Module, key: list[Any], tensors: list[Tensor], depth: int) -> bool:
    own, everywhere = vars(layer), vars(nn.modules.module)
    if any(own[name] or everywhere[f"_global{name}"] for name in _HOOKS):
        return False
    if type(layer).__call__ is not nn.Module.__call__ or own.get("_compiled_call_impl"):
        return False
    # Held in a variable, it could be asked for an attribute that is meant for tensors.
    tables = [own, own["_parameters"], own["_buffers"], own["_modules"]]
    tables += [vars(kind) for kind in type(layer).__mro__ if kind is not nn.Module]
    if not all(map(_ATTRIBUTES.isdisjoint, tables)):
        return False
    key.append(type(layer))
    if type(layer) is nn.Sequential and "forward" not in own:
        key.append(len(layer))
        return all(_note(child, key, tensors, depth) for child in layer)
    return _note(_attribute(layer, "forward"), key, tensors, depth)


def _note(own: Any, key: list[Any], tensors: list[Tensor], depth: int) -> bool:
    """Adds what decides how `own` behaves. Gives whether that is known."""
    kind = type(own)
    if kind in _PLAIN:
        key += (kind, own)
    elif kind is Tensor or kind is nn.Parameter:
        key.append(own.shape)
        tensors.append(own)
    elif kind is tuple:
        key += (kind, len(own))
        return all(_note(item, key, tensors, depth) for item in own)
    elif isinstance(own, nn.Module):
        return depth > 0 and _module(own, key, tensors, depth - 1)
    elif callable(own) and kind.__hash__ is not None and own in _FUNCTIONS:
        key.append(own)
    else:
        return kind in (FunctionType, MethodType) and _function(own, key, tensors, depth - 1)
    return True


def _function(own: Any, key: list[Any], tensors: list[Tensor], depth: int) -> bool:
    is_method = type(own) is MethodType
    function = own.__func__ if is_method else own
    if depth < 0 or type(function) is not FunctionType or function.__kwdefaults__:
        return False
    code = function.__code__
    if (chains := _chains(code, is_method)) is None:
        return False
    key.append(code)
    for place, name, attributes in chains:
        if place == "LOAD_GLOBAL":
            found = function.__globals__.get(name, vars(builtins).get(name, _MISSING))
        elif place == "LOAD_FAST":
            found = own.__self__
        else:
            cells: Any = function.__closure__
            try:
                found = cells[code.co_freevars.index(name)].cell_contents
            except ValueError:
                return False
        for position, attribute in enumerate(attributes):
            if isinstance(found, Tensor):
                if not _ATTRIBUTES.issuperset(attributes[position:]):
                    return False
                break
            found = _attribute(found, attribute)
        if (found is len) != (name == "len") or not _note(found, key, tensors, depth):
            return False
    return function.__defaults__ is None or _note(function.__defaults__, key, tensors, depth)


def guard(function: Any) -> tuple[Hashable, list[Tensor]] | None:
    """All that the function reads from outside: a key, and tensors whose shapes are in the key."""
    key: list[Any] = []
    tensors: list[Tensor] = []
    return (tuple(key), tensors) if _note(function, key, tensors, 8) else None
