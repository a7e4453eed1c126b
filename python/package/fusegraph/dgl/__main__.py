"""Runs a DGL program on fusegraph: `python -m fusegraph.dgl train.py --its --own arguments`."""

import argparse
import os
import runpy
import sys

from . import install, report


def main() -> None:
    parser = argparse.ArgumentParser("python -m fusegraph.dgl", description=__doc__)
    parser.add_argument(
        "--strict", action="store_true", help="fail on a function that is not fused"
    )
    parser.add_argument("--report", action="store_true", help="list the functions met, at the end")
    parser.add_argument("-m", action="store_true", dest="is_module", help="the program is a module")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if not args.is_module and not os.path.exists(args.program):
        parser.error(f"there is no file {args.program}")
    install(args.strict)
    sys.argv = [args.program, *args.arguments]
    try:
        if args.is_module:
            runpy.run_module(args.program, run_name="__main__", alter_sys=True)
        else:
            # As for `python train.py`, the program's folder comes first, and not the current one.
            first = int(not getattr(sys.flags, "safe_path", False) and not sys.flags.isolated)
            sys.path[:first] = [os.path.dirname(os.path.realpath(args.program))]
            runpy.run_path(os.path.abspath(args.program), run_name="__main__")
    finally:
        if args.report:
            print(report(), file=sys.stderr)


if __name__ == "__main__":
    main()
