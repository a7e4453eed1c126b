"""Runs the programs that each page of the docs shows, one after the other."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def run(page):
    programs = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert programs
    names = {}
    for program in programs:
        exec(program, names)  # noqa: S102 - the text is our own page
    return names


def test_the_pytorch_page():
    out = run("pytorch.md")["out"]
    assert out.shape == (3, 4, 8) and out.isfinite().all()


def test_the_precision_page():
    assert run("precision.md")["x"].shape == (2, 8)


def test_the_forces_page():
    assert run("forces.md")["model"].embedding.weight.grad.any()


@pytest.mark.pyg
def test_the_pyg_page():
    assert run("pyg.md")["out"].shape == (100, 32)
