"""Stands in for what a package imports and its models do not use, such as its chemistry."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any


class _Blank(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _blank(name)


def _blank(name: str) -> type:
    return _Blank(name, (), {"__init__": lambda self, *_, **given: vars(self).update(given)})


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname.partition(".")[0] in self.names:
            return importlib.machinery.ModuleSpec(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: getattr(_blank(module.__name__), name)


def stand_in(names: str) -> None:
    """Each of those packages that is not installed can be imported, and has only empty classes."""
    missing = {name for name in names.split() if importlib.util.find_spec(name) is None}
    sys.meta_path.append(_Finder(missing))
    if "tensorboard" in missing:  # PyTorch's own module would ask for its version.
        sys.modules["torch.utils.tensorboard"] = importlib.import_module("tensorboard")
