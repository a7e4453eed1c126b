"""Draws time and memory against the fastest peer, from the output of `compare.py --json`.

python benches/chart.py cuda.jsonl > docs/benchmark.svg
"""

import json
import sys
from html import escape
from pathlib import Path

ROW, BAR, OURS, THEIRS = 46, 170, "#0072b2", "#a0a0a0"
PANELS = [(190, "train_ms", 1.0, "ms"), (570, "peak_bytes", 1e6, "MB")]


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def main() -> None:
    rows = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    rows = [row for row in rows if row["peers"]]
    shapes = [text(190, 22, "Training step, lower is better"), text(570, 22, "Peak memory")]
    for index, row in enumerate(rows):
        top = 40 + ROW * index
        name, peer = min(row["peers"].items(), key=lambda item: item[1]["train_ms"])
        shapes.append(text(180, top + 21, row["case"], "end"))
        for left, field, unit, suffix in PANELS:
            bars = [(row["fusegraph"][field], OURS, "fusegraph"), (peer[field], THEIRS, name)]
            for line, (value, color, label) in enumerate(bars):
                width, y = BAR * value / max(bar[0] for bar in bars), top + 17 * line
                size = f'width="{width:.0f}" height="15"'
                shapes.append(f'<rect x="{left}" y="{y}" {size} fill="{color}"/>')
                figure = f"{value / unit:,.0f}" if value / unit >= 100 else f"{value / unit:.3g}"
                caption = f"{figure} {suffix}" + (f", {label}" if suffix == "ms" else "")
                shapes.append(text(left + width + 6, y + 12, caption))
    size = f'width="830" height="{44 + ROW * len(rows)}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
