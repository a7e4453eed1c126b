"""Times each job in every way that it is written, and its Rust loop, and prints a table.

    cargo bench --bench loops --no-run    # prints the path of LOOPS
    PYTHONPATH=benches python -m jobs stream molecules --device cuda --loops LOOPS

The exit status is 1 if the ways of a job disagree on the norms of its results, or if one of
fusegraph's own fails. A peer that fails or is not installed only gets a note in the table.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import torch

from . import loops, ways
from .report import TOLERANCES, Row, problems, table


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m jobs", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = list(dict.fromkeys([*ways.JOBS, *loops.JOBS]))
    parser.add_argument("jobs", nargs="+", choices=jobs, metavar="JOB", help="\n".join(jobs))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--ways", default=",".join(ways.WAYS), help="default: %(default)s")
    parser.add_argument("--precisions", default="f32", help=f"any of {','.join(TOLERANCES)}")
    parser.add_argument("--loops", type=Path, help="the program built from benches/loops.rs")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each way")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="also write each row here, as a line of JSON")
    args = parser.parse_args()
    args.ways, args.precisions = args.ways.split(","), args.precisions.split(",")
    for chosen, known in ((args.ways, ways.WAYS), (args.precisions, TOLERANCES)):
        for name in chosen:
            if name not in known:
                parser.error(f"{name!r} is not one of {', '.join(known)}")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda, but PyTorch finds no GPU")
    if args.loops and not args.loops.is_file():
        parser.error(f"--loops: there is no file {args.loops}")
    for job in args.jobs:
        if job not in ways.JOBS and not args.loops:
            parser.error(f"{job} is written only in Rust, so it needs --loops")
    return args


def main() -> int:
    args = parse()
    rows: list[Row] = []
    for job in args.jobs:
        for precision in args.precisions if job in ways.JOBS else ():
            for way in args.ways:
                print(f"{job}, {precision}, {way}", file=sys.stderr, flush=True)
                rows += ways.run(job, way, precision, args.device, args.seconds, args.seed)
        if args.loops and job in loops.JOBS:
            print(f"{job}, Rust", file=sys.stderr, flush=True)
            rows += loops.run(args.loops, job, args.device)
        if args.json:
            args.json.write_text("".join(json.dumps(dataclasses.asdict(r)) + "\n" for r in rows))
    print(table(rows))
    found = problems(rows) if rows else ["no chosen job is written in a chosen way"]
    for problem in found:
        print(f"error: {problem}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
