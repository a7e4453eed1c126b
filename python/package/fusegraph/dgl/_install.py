"""Makes `import dgl` give this package.

Each module of DGL 2.1 becomes a view of one of ours. `_names.txt` lists the modules and what each
defines, so that a name which we lack can still be imported, and fails when it is used.
"""

import importlib
import importlib.abc
import importlib.machinery
import multiprocessing.spawn
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from ._errors import unsupported
from ._report import FunctionEntry

_AREAS = "backend data dataloading function nn ops sampling sparse utils".split()
# Their names have namesakes elsewhere, which are other things.
_FOREIGN = """_sparse_ops distgnn distributed geometry graph_index graphbolt heterograph_index
    ndarray optim""".split()


@cache
def _known() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for word in Path(__file__).with_name("_names.txt").read_text().split():
        if word.endswith(":"):
            names = found[word[:-1]] = []
        else:
            names.append(word)
    return found


def _is_within(module: str, package: str) -> bool:
    return module == package or module.startswith(package + ".")


@cache
def _placeholder(home: str, name: str) -> type:
    """A class, so that it can also be inherited from and tested for."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise unsupported(f"{home}.{name}")

    return type(name, (), {"__new__": refuse, "__module__": home, "_is_unsupported": True})


def _exported(module: str) -> dict[str, Any]:
    own = importlib.import_module(module, __package__)
    return {name: getattr(own, name) for name in own.__all__}


@cache
def _implemented(module: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The names of the module's own area, and those that any module may have imported."""
    path = module.partition(".")[2]
    area = path.partition(".")[0]
    everywhere = _exported("._api") | _exported("._internals")
    if any(_is_within(path, own) for own in _FOREIGN):
        return {}, everywhere
    if area == "multiprocessing":
        own = vars(importlib.import_module("torch.multiprocessing"))
        return {name: x for name, x in own.items() if not name.startswith("_")}, {}
    return (_exported(f".{area}"), everywhere) if area in _AREAS else (everywhere, {})


class View(ModuleType):
    def __getattr__(self, name: str) -> Any:
        module, (own, others) = self.__name__, _implemented(self.__name__)
        if name == "__all__":
            listed = (
                n for key, names in _known().items() if _is_within(key, module) for n in names
            )
            public = _exported("._api") if module == "dgl" else dict.fromkeys(listed)
            return [own for own in public if not own.startswith("_")]
        anywhere = [key for key, names in _known().items() if name in names]
        homes = (key for key in anywhere if _is_within(key, module))
        if name in own:
            found = own[name]
        elif f"{module}.{name}" in _known():
            return importlib.import_module(f"{module}.{name}")
        elif module == "dgl.nn" and f"dgl.nn.pytorch.{name}" in _known():
            return importlib.import_module(f"dgl.nn.pytorch.{name}")
        elif home := next(homes, None):
            found = _placeholder(home, name)
        elif name in others:
            found = others[name]
        elif anywhere and module not in ("dgl", "dgl.function"):
            # An inner module of DGL also has whatever it imports from the others.
            home = min(anywhere, key=lambda key: not _implemented(key)[0].get(name))
            found = getattr(importlib.import_module(home), name)
        else:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        vars(self)[name] = found
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        # `dgl.batch` stays the function when the module of that name is imported.
        if not (isinstance(value, View) and name in _implemented(self.__name__)[0]):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *self.__all__})


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if not _is_within(fullname, "dgl") or fullname not in _known():
            return None
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: Any) -> ModuleType:
        return View(spec.name, "A part of DGL 2.1, as fusegraph.dgl offers it.")

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "dgl":
            vars(module).update(
                __version__="2.1.0", __file__=sys.modules[str(__package__)].__file__
            )


class _Again:
    """Installs when it is unpickled, which a new process does before it imports the program."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, (FunctionEntry.is_strict,)


def install(strict: bool | None = None) -> None:
    """Makes `import dgl` give `fusegraph.dgl`, here and in processes that `multiprocessing` starts.

    With `strict`, a function that cannot be fused raises `UnfusedError` instead of warning. A
    later call can change that.
    """
    if not isinstance(sys.modules.get("dgl", View("dgl")), View):
        raise RuntimeError("DGL is imported already; call fusegraph.dgl.install() before that")  # noqa: TRY004
    if strict is not None:
        FunctionEntry.is_strict = strict
    if not any(isinstance(own, _Finder) for own in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        prepare = multiprocessing.spawn.get_preparation_data
        multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"dgl": _Again()}
