"""Trains with default settings on the reference data sets, and prints mean test accuracies.

    python benches/accuracy.py FOLDER [--binary PATH] [--device cpu|cuda]

FOLDER holds cora, citeseer, pubmed, acm and mutag as DGL wrote them, each as NAME.bin.gz.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

SAMPLED = "--model sage --fanout 10,10 --batch-size 16 --epochs 30"
# Data set, flags, and how many seeds or folds.
RECIPES = [
    ("cora", "", 5),
    ("citeseer", "", 3),
    ("pubmed", "", 3),
    ("acm", "", 3),
    ("pubmed", SAMPLED, 3),
    ("mutag", "--fold {seed}", 10),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", default="target/release/fusegraph")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    for name, flags, runs in RECIPES:
        results = []
        for seed in range(runs):
            command = [args.binary, "train", args.folder / f"{name}.bin.gz", "--json"]
            command += f"--device {args.device} --seed {seed} {flags.format(seed=seed)}".split()
            results.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
        accuracy = 100 * statistics.mean(result["test_accuracy"] for result in results)
        epoch_ms = statistics.median(result["epoch_ms"] for result in results)
        print(f"{name} {flags}: {accuracy:.1f}% over {runs} runs, {epoch_ms:.3g} ms an epoch")


if __name__ == "__main__":
    main()
