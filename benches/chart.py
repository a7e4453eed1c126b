"""Draws time and memory against each job's fastest peer, from `python -m jobs --json`.

python benches/chart.py jobs.jsonl > docs/benchmark.svg
"""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

Row = dict[str, Any]
LINE, GAP, BAR, WIDTH = 17, 12, 170, 860
PANELS = [(295, "step_ms", 1.0, "ms"), (620, "peak_bytes", 1e6, "MB")]
TITLES = {
    "stream": "400 new sentences",
    "molecules": "128 new molecules",
    "sage": "sampled GraphSAGE",
    "full-gat": "GAT on one graph",
    "egnn": "EGNN",
    "schnet": "SchNet",
    "mesh": "MeshGraphNet",
}
OURS = {
    "rust, new batch": ("fusegraph, Rust", "#004b75"),
    "rust": ("fusegraph, Rust", "#004b75"),
    "fusegraph": ("fusegraph, PyTorch", "#3a9ad9"),
}


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def bars(rows: list[Row], top: int) -> list[str]:
    """One job. A Rust loop keeps its corpus on the host, so its memory is not compared."""
    shapes = []
    for line, row in enumerate(rows):
        y, (label, color) = top + LINE * line, OURS.get(row["way"], (row["way"], "#a0a0a0"))
        shapes.append(text(PANELS[0][0] - 8, y + 12, label, "end"))
        for left, field, unit, suffix in PANELS[: 1 if row["way"].startswith("rust") else 2]:
            width, value = BAR * row[field] / max(own[field] for own in rows), row[field] / unit
            size = f'width="{width:.0f}" height="15"'
            shapes.append(f'<rect x="{left}" y="{y}" {size} fill="{color}"/>')
            figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
            shapes.append(text(left + width + 6, y + 12, f"{figure} {suffix}"))
    return shapes


def main() -> None:
    rows = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    headings = ("Training step, lower is better", "Peak memory")
    shapes, top = [text(panel[0], 22, own) for panel, own in zip(PANELS, headings)], 36
    for job, title in TITLES.items():
        ways = {row["way"]: row for row in rows if row["job"] == job and row["step_ms"]}
        peers = [row for way, row in ways.items() if not way.startswith(("rust", "fusegraph"))]
        if peers:
            shown = [ways[way] for way in OURS if way in ways]
            shown.append(min(peers, key=lambda row: row["step_ms"]))
            shapes += [text(8, top + 12, title), *bars(shown, top)]
            top += LINE * len(shown) + GAP
    size = f'width="{WIDTH}" height="{top}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
