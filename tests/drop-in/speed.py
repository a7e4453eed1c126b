"""Times a training step of each model of `suite_lifesci.py` under DGL and under ours, in turns.

    python speed.py [--members 128] [--width 200] [--only PATTERN]

Each time is the least of several. A step builds its graphs, as in `compare.py`.
It needs real DGL, and runs on the CPU.
"""

import argparse
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from functools import lru_cache
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import torch

import compare


def start(is_ours: bool, members: int, width: int) -> list[str]:
    warnings.simplefilter("ignore")
    suite = compare.load_suite("lifesci", is_ours)
    suite.WIDTH, vars(import_module("common"))["MEMBERS"] = width, members
    return list(suite.MODELS)


@lru_cache(maxsize=1)
def case_of(name: str) -> Any:
    torch.manual_seed(0)
    case = import_module("suite_lifesci").MODELS[name]()
    compare.step(case, case.inputs)
    return case


def seconds(name: str) -> float:
    """On one thread it is the processor's time, which other programs do not lengthen."""
    case, clock = case_of(name), time.process_time if torch.get_num_threads() == 1 else time.time
    before = clock()
    compare.step(case, case.inputs)
    return clock() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("members", 128), ("width", 200), ("steps", 5), ("only", "*")):
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args, ratios = parser.parse_args(), []
    spawn = get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as theirs, ProcessPoolExecutor(1, spawn) as ours:
        pools = (theirs, ours)
        started = [own.submit(start, own is ours, args.members, args.width) for own in pools]
        names = [own.result() for own in started][0]
        print("| Model | DGL, ms | Ours, ms | Speed |\n|---|--:|--:|--:|")
        for name in (own for own in names if fnmatchcase(own, args.only)):
            turns = [
                [own.submit(seconds, name).result() for own in pools] for _ in range(args.steps)
            ]
            slow, fast = (1e3 * min(own) for own in zip(*turns))
            ratios.append(slow / fast)
            print(f"| {name} | {slow:.0f} | {fast:.0f} | {ratios[-1]:.2f}x |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f}x |")


if __name__ == "__main__":
    main()
