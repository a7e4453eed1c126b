"""The table of results, and the check that the ways did the same work."""

import math
from dataclasses import dataclass

TOLERANCES = {"f64": 1e-9, "f32": 1e-4, "tf32": 5e-3, "bf16": 3e-2}
"""How far apart the norms of a job's ways may be in each precision, relative to the largest."""


@dataclass
class Row:
    job: str
    precision: str
    way: str
    step_ms: float | None = None
    """The median."""
    peak_bytes: int | None = None
    norm: float | None = None
    """The summed norms of step 0's results, where they can be compared."""
    error: str | None = None

    @property
    def is_ours(self) -> bool:
        return self.way.startswith(("fusegraph", "accelerate", "rust"))


def _groups(rows: list[Row]) -> list[list[Row]]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.job, row.precision), []).append(row)
    return list(groups.values())


def problems(rows: list[Row]) -> list[str]:
    """Each of our ways that failed, and each job whose norms disagree or are not finite."""
    found = [f"{r.job}, {r.precision}, {r.way}: {r.error}" for r in rows if r.error and r.is_ours]
    for group in _groups(rows):
        norms = {row.way: row.norm for row in group if row.norm is not None}
        values, job, precision = list(norms.values()), group[0].job, group[0].precision
        if not values:
            continue
        close = math.isclose(min(values), max(values), rel_tol=TOLERANCES[precision])
        if not close or not all(map(math.isfinite, values)):
            found.append(f"{job}, {precision}: the norms disagree: {norms}")
    return found


def _cells(row: Row, group: list[Row]) -> list[str]:
    def ratio(top: float | None, bottom: float | None) -> str:
        return f"{top / bottom:.2f}x" if top and bottom else ""

    peers = [other for other in group if other.step_ms and not other.is_ours]
    best = min(peers, key=lambda other: other.step_ms or math.inf, default=Row("", "", ""))
    note = row.error or ""
    if row.way == "rust, new batch":
        fixed = next((other.step_ms for other in group if other.way == "rust, fixed"), None)
        note = f"{ratio(row.step_ms, fixed)} the fixed batch's time"
    elif row.norm is not None and sum(other.norm is not None for other in group) == 1:
        note = "no other norm to compare with"
    return [
        row.job,
        row.precision,
        row.way,
        "" if row.step_ms is None else f"{row.step_ms:.3f}",
        ratio(best.step_ms, row.step_ms),
        "" if row.peak_bytes is None else f"{row.peak_bytes / 1e6:,.0f}",
        ratio(row.peak_bytes, best.peak_bytes),
        "" if row.norm is None else f"{row.norm:.7g}",
        note,
    ]


def table(rows: list[Row]) -> str:
    """Markdown. Speed and memory are relative to the job's fastest peer in that precision."""
    lines = [["Job", "Precision", "Way", "ms", "Speed", "Peak MB", "Memory", "Norm", "Note"]]
    lines += [_cells(row, group) for group in _groups(rows) for row in group]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    aligned = [
        [f"{cell:{side}{width}}" for cell, side, width in zip(line, "<<<>>>>><", widths)]
        for line in lines
    ]
    body = "\n".join(f"| {' | '.join(line)} |" for line in aligned)
    return f"{body}\n\nSpeed and memory are relative to the fastest peer."
