"""Runs a job's loop from `benches/loops.rs`. The loops draw their own inputs, and have no norm."""

import json
import os
import subprocess
from pathlib import Path

from .report import Row

JOBS = ("stream", "short", "long", "thin", "full-gat", "sage")


def run(program: Path, job: str, device: str) -> list[Row]:
    # The program takes a GPU if it sees one.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    done = subprocess.run(
        [program.resolve(), job], env=os.environ | hidden, capture_output=True, text=True
    )
    rows = []
    for line in map(json.loads, done.stdout.splitlines()):
        # What follows the job's name is "fixed", "new batch" or a count, as in "10 steps".
        variant, steps = line["job"].partition(", ")[2], 1
        if variant.endswith(" steps"):
            variant, steps = "", int(variant.split()[0])
        way = f"rust, {variant}" if variant else "rust"
        rows.append(Row(job, "f32", way, line["step_ms"] / steps, line["peak_bytes"]))
    if done.returncode:
        cause = done.stderr.strip().partition("\n")[0] or f"exit status {done.returncode}"
        rows.append(Row(job, "f32", "rust", error=cause))
    return rows
