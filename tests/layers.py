"""Checks the imports within `src/`: `python3 tests/layers.py [SRC]`.

1. A module imports only those that `lib.rs` declares before it.
2. The files and folders of one folder do not import each other in a circle. Within `backend` and
   `io` they may. A folder's `mod.rs` is no part of a circle: it defines the type that the files
   add methods to, and that type has fields of theirs.

An import is a `use`, or a path that starts with `crate`, `super`, `self` or a child module. It is
followed through re-exports to the file that defines the name. Comments, tests and `bin` are left
out, and so are `pub use` and `mod`, with which a parent only lists its children.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]
MAY_CIRCLE = ("backend", "io")

NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL
)
TEST_ONLY = re.compile(r"#\[cfg\((?:all\()?(?:doc)?test\b[^\]]*\]")
VISIBILITY = r"pub(?:\([^)]*\))?"
USE = re.compile(rf"(\b{VISIBILITY}\s+)?\buse\s+([^;<]+);")


@dataclass
class Module:
    children: list[str]
    names: dict[str, Name] = field(default_factory=dict)
    """The path behind each name that a `use` brings in."""
    globs: list[Name] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)
    imports: list[Name] = field(default_factory=list)


def without_tests(code: str) -> str:
    while attribute := TEST_ONLY.search(code):
        depth, end = 0, len(code)
        for mark in re.compile(r"[{}\[\]();]").finditer(code, attribute.end()):
            depth += (mark[0] in "{[(") - (mark[0] in "}])")
            if depth <= 0 and mark[0] in "};":
                end = mark.end()
                break
        code = code[: attribute.start()] + code[end:]
    return code


def leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """The name and the path of each item in what follows `use`."""
    prefixes: list[Name] = [()]
    for words, mark in re.findall(r"([^{},]*)([{},])", tree + ","):
        text, *alias = re.split(r"\s+as\s+", words.strip())
        path = prefixes[-1] + tuple(re.findall(r"\w+|\*", text))
        if mark == "{":
            prefixes.append(path)
        elif text:
            path = path[:-1] if path[-1] == "self" else path
            yield alias[0] if alias else path[-1], path
        if mark == "}":
            prefixes.pop()


def read(src: Path, name: Name, modules: dict[Name, Module]) -> None:
    """Adds a module and all below it."""
    base = src.joinpath(*name)
    files = [base.with_suffix(".rs"), base / "mod.rs"] if name else [src / "lib.rs"]
    file = next((own for own in files if own.exists()), None)
    if file is None:  # Chosen with `#[path]`.
        modules[name] = Module([])
        return
    code = without_tests(NOT_CODE.sub(" ", file.read_text()))
    module = modules[name] = Module(list(dict.fromkeys(re.findall(r"\bmod\s+(\w+)\s*;", code))))
    for public, tree in USE.findall(code):
        for alias, path in leaves(tree):
            if alias == "*":
                path = path[:-1]
                module.globs.append(path)
            else:
                module.names[alias] = path
            if not public:
                module.imports.append(path)
    body = re.sub(VISIBILITY, "pub", USE.sub("", code))
    kinds = "fn|struct|enum|trait|type|const|static|macro_rules!"
    module.defined = set(re.findall(rf"(?m)^(?:pub )?(?:unsafe |const )*(?:{kinds}) (\w+)", body))
    module.imports += [tuple(own.split("::")) for own in re.findall(r"(?<!:)\b\w+(?:::\w+)+", body)]
    for child in module.children:
        read(src, (*name, child), modules)


def home(modules: dict[Name, Module], at: Name, path: Name, depth: int = 0) -> Name | None:
    """The module that defines what `path` means in module `at`; `None` outside the crate."""
    if not path or depth > 32:
        return None if path else at
    module, first, rest = modules[at], path[0], path[1:]
    if first in ("crate", "super", "self"):
        return home(modules, {"crate": (), "super": at[:-1], "self": at}[first], rest, depth + 1)
    # A function may have the name of a module beside it.
    renamed = module.names.get(first)
    if first in module.children and (rest or renamed is None):
        return home(modules, (*at, first), rest, depth + 1)
    if renamed is not None:
        is_external = renamed[0] == first and first not in module.children
        return None if is_external else home(modules, at, renamed + rest, depth + 1)
    if first in module.defined:
        return at
    for glob in module.globs:
        source = home(modules, at, glob, depth + 1) if glob[0] != first else None
        if source not in (None, at) and first in {*modules[source].defined, *modules[source].names}:
            return home(modules, source, path, depth + 1)
    # A macro may define a name. A path's own first word that is unknown is another crate's.
    return at if depth and at else None


def check(src: Path) -> list[str]:
    modules: dict[Name, Module] = {}
    read(src, (), modules)
    order = modules[()].children
    problems: dict[tuple[Name, str], str] = {}
    # For each folder, what each of its members imports of the others, and one example.
    folders: dict[Name, dict[str, dict[str, str]]] = {}
    for name, module in modules.items():
        for path in module.imports if name else ():
            target = home(modules, name, path)
            if not target or target == name:
                continue
            example = f"{'::'.join(name)} imports {'::'.join(path)}"
            if order.index(target[0]) > order.index(name[0]):
                problems.setdefault((name, target[0]), f"{example}, but {target[0]} is below it")
            elif target[0] == name[0] and name[0] not in MAY_CIRCLE:
                level = next(i for i in range(len(name) + 1) if name[: i + 1] != target[: i + 1])
                if level < min(len(name), len(target)):
                    members = folders.setdefault(name[:level], {})
                    members.setdefault(name[level], {}).setdefault(target[level], example)
    return [*problems.values(), *(line for own in folders.items() for line in circles(*own))]


def circles(folder: Name, members: dict[str, dict[str, str]]) -> Iterator[str]:
    while True:
        try:
            TopologicalSorter(members).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
        steps = [members[source][sink] for source, sink in zip(circle, circle[1:])]
        yield f"a circle in {'/'.join(folder)}: {'; '.join(steps)}"
        del members[circle[0]][circle[1]]


def main() -> int:
    src = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "src"
    if not (src / "lib.rs").exists():
        sys.exit(f"there is no lib.rs in {src}")
    problems = check(src)
    print("\n".join(problems) or "every import points upwards, and none forms a circle")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
