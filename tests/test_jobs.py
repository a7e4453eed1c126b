"""The report of `benches/jobs`, which must be on `PYTHONPATH`."""

import math

import pytest

from jobs import loops
from jobs.report import Row, problems, table


@pytest.mark.parametrize(
    ("precision", "norm", "agrees"),
    [
        ("f32", 100.001, True),
        ("f32", 100.1, False),
        ("bf16", 101.0, True),
        ("f32", math.nan, False),
    ],
)
def test_the_ways_must_agree(precision, norm, agrees):
    rows = [Row("a", precision, "fusegraph", norm=100.0), Row("a", precision, "pyg", norm=norm)]
    assert (problems([*rows, Row("b", precision, "pyg", norm=7.0)]) == []) == agrees


def test_only_our_own_failure_is_a_problem():
    rows = [Row("a", "f32", way, error="broke") for way in ("pyg", "fusegraph", "rust")]
    assert problems(rows) == ["a, f32, fusegraph: broke", "a, f32, rust: broke"]


def test_ratios_are_against_the_fastest_peer():
    times = {
        "fusegraph": 2.0,
        "pyg": 9.0,
        "padded": 6.0,
        "rust, fixed": 1.0,
        "rust, new batch": 1.5,
    }
    rows = [Row("a", "f32", way, ms, int(ms * 1e8)) for way, ms in times.items()]
    lines = [[cell.strip() for cell in line.split("|")] for line in table(rows).splitlines()]
    assert lines[2][3:8] == ["fusegraph", "2.000", "3.00x", "200", "0.33x"]
    assert lines[6][9] == "1.50x the fixed batch's time"


def test_the_lines_of_a_rust_loop_become_rows(tmp_path):
    program = tmp_path / "loops"
    line = '{"job": "sage, 10 steps", "step_ms": 25.0, "peak_bytes": 7}'
    program.write_text(f"#!/bin/sh\necho '{line}'\necho 'no memory' >&2\nexit 1\n")
    program.chmod(0o755)
    assert loops.run(program, "sage", "cpu") == [
        Row("sage", "f32", "rust", 2.5, 7),
        Row("sage", "f32", "rust", error="no memory"),
    ]
