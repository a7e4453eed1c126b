"""Times loading beside DGL: a .bin file and a CSV folder, each at two sizes.

    python benches/loading.py target/release/fusegraph

Every load runs in a fresh process with the file in the page cache, and the clock covers the load
alone. Memory is the process's peak resident size, which for DGL includes Python and PyTorch.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FEATURES = 16
EDGES_PER_NODE = 20


def make(kind: str, edges: int, path: Path) -> None:
    import dgl
    import numpy as np
    import pandas as pd
    import torch

    rng = np.random.default_rng(0)
    nodes = edges // EDGES_PER_NODE
    src, dst = rng.integers(nodes, size=(2, edges))
    feat = rng.standard_normal((nodes, FEATURES), dtype=np.float32)
    label = rng.integers(10, size=nodes)
    weight = rng.random(edges, dtype=np.float32)
    if kind == "bin":
        graph = dgl.graph((src, dst), num_nodes=nodes)
        graph.ndata.update(feat=torch.from_numpy(feat), label=torch.from_numpy(label))
        graph.edata["weight"] = torch.from_numpy(weight)
        dgl.save_graphs(str(path), [graph])
        return
    path.mkdir()
    (path / "meta.yaml").write_text(
        "dataset_name: cache\n"
        "node_data: [{file_name: nodes.csv}]\n"
        "edge_data: [{file_name: edges.csv}]\n"
    )
    vectors = [", ".join(f"{value:.6f}" for value in row) for row in feat.tolist()]
    tables = {
        "nodes.csv": {"node_id": np.arange(nodes), "label": label, "feat": vectors},
        "edges.csv": {"src_id": src, "dst_id": dst, "weight": weight},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(path / name, index=False)


def load_with_dgl(kind: str, path: Path) -> None:
    import dgl
    import dgl.data.csv_dataset_base  # so that pandas is not imported on the clock

    # DGL would also write a cache of the folder, which is no part of loading it.
    dgl.data.CSVDataset.save = lambda _: None
    start = time.perf_counter()
    if kind == "bin":
        graph = dgl.load_graphs(str(path))[0][0]
    else:
        graph = dgl.data.CSVDataset(str(path), force_reload=True, verbose=False)[0]
    print(json.dumps({"load_ms": 1000 * (time.perf_counter() - start), "edges": graph.num_edges()}))


def measure(command: list[str], edges: int) -> tuple[float, float]:
    """The milliseconds that `command` reports, and its peak resident megabytes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    report = json.loads(output.splitlines()[-1])
    if report["edges"] != edges:
        sys.exit(f"{' '.join(command)} read {report['edges']} edges, not {edges}")
    return report["load_ms"], usage.ru_maxrss * 1024 / 1e6


def compare(binary: str, kind: str, edges: int, repeats: int, scratch: Path) -> None:
    path, script = scratch / f"{kind}-{edges}", [sys.executable, __file__, binary]
    subprocess.run([*script, "--make", kind, str(edges), str(path)], check=True)
    commands = [
        [binary, "info", str(path), "--json", "--time"],
        [*script, "--load", kind, str(path)],
    ]
    rounds = [[measure(command, edges) for command in commands] for _ in range(repeats)]
    (ours, our_peak), (theirs, their_peak) = (
        map(statistics.median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)
    )
    print(
        f"| {kind} | {edges:,} | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.1f} "
        f"| {our_peak:,.0f} | {their_peak:,.0f} |",
        flush=True,
    )
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of fusegraph")
    parser.add_argument("--bin-edges", type=int, nargs="*", default=[20_000_000, 200_000_000])
    parser.add_argument("--csv-edges", type=int, nargs="*", default=[500_000, 5_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--make", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("--load", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ["DGLBACKEND"] = "pytorch"
    if args.make:
        make(args.make[0], int(args.make[1]), Path(args.make[2]))
    elif args.load:
        load_with_dgl(args.load[0], Path(args.load[1]))
    else:
        print("| Format | Edges | fusegraph ms | DGL ms | Ratio | fusegraph MB | DGL MB |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        with tempfile.TemporaryDirectory() as scratch:
            for kind, sizes in [("bin", args.bin_edges), ("csv", args.csv_edges)]:
                for edges in sizes:
                    compare(args.binary, kind, edges, args.repeats, Path(scratch))


if __name__ == "__main__":
    main()
