"""Runs the programs that docs/pytorch.md shows, one after the other."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/pytorch.md"


def test_the_programs_in_the_docs_work():
    programs = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert programs
    names = {}
    for program in programs:
        exec(program, names)  # noqa: S102 - the text is our own page
        assert names["out"].shape == (3, 4, 8)
        assert names["out"].isfinite().all()
