"""Runs the programs that each page of the docs shows, one after the other."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def pages():
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]):
        if program := "\n".join(re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)):
            marks = [pytest.mark.pyg] if "torch_geometric" in program else []
            yield pytest.param(program, id=str(path.relative_to(ROOT)), marks=marks)


def test_pages_are_found():
    assert {"README.md", "docs/guide/forces.md"} <= {page.id for page in pages()}


@pytest.mark.parametrize("program", list(pages()))
def test_a_page(program):
    if "fusegraph.dgl.install()" in program:
        # It replaces `dgl` for the whole process.
        subprocess.run([sys.executable, "-c", program], check=True)
    else:
        exec(program, {})  # noqa: S102 - the text is our own page
