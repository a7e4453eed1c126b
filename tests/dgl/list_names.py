"""Prints `fusegraph/dgl/_names.txt` from the installed DGL: each module, and what it defines."""

import ast
import importlib.util
import textwrap
from pathlib import Path

ROOT = Path(importlib.util.find_spec("dgl").origin).parent
# Code for other frameworks, and for talking to DGL's own native library.
LEFT_OUT = ("mxnet", "tensorflow", "_ctypes", "_cy2", "_cy3")
# Private names that published packages import.
PRIVATE = {"_select_pinsage_neighbors"}


def defined(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Name):
            yield from (own.id for own in node.targets if isinstance(own, ast.Name))


def listing():
    words = []
    for path in sorted(ROOT.rglob("*.py")):
        parts = path.relative_to(ROOT.parent).with_suffix("").parts
        if not set(parts) & set(LEFT_OUT):
            words.append(".".join(parts).removesuffix(".__init__") + ":")
            words += sorted({own for own in defined(path) if own[0] != "_" or own in PRIVATE})
    return textwrap.fill(" ".join(words), 100, break_long_words=False) + "\n"


if __name__ == "__main__":
    print(listing(), end="")
