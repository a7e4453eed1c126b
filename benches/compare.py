"""Runs fusegraph and its peers on the same graphs and tensors, and compares them.

    python benches/compare.py --device cuda                 # the table of docs/performance.md
    python benches/compare.py --device cpu arxiv-like:gat   # chosen cases
    python benches/compare.py --device cpu --cliffs         # widths and head counts
    python benches/compare.py --against OLD --peers none    # this build against another

A case is WORKLOAD:OP or WORKLOAD:OP:HEADSxWIDTH. WORKLOAD may also be an .npz file with an `edges`
array, whose reverse edges are added unless its name ends in `_directed`. Exits with 1 if our output
or gradient norm differs from a peer's.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import peer_ops
import peers
import workloads

Row = dict[str, Any]
ATTENTION = ("gat", "gatv2", "dot")
SMALL = [
    *(f"{name}:biaffine" for name in ("sentences", "sentences-x10", "scattered")),
    "cora-like:gat",
    *(f"arxiv-like:{op}" for op in (*ATTENTION, "distance", "spmm")),
]
LARGE = [
    *(f"reddit-like:{op}" for op in ("spmm", *ATTENTION)),
    *(f"products-like:{op}" for op in ("spmm", "gat")),
]
CLIFFS = [f"{heads}x{width}" for heads in (1, 8) for width in (7, 8, 33, 64, 100, 256)]
DEFAULT_PEERS = {
    "cpu": "dgl,padded-dense,vendor-sparse",
    "cuda": "pyg-compiled,padded-dense,vendor-sparse",
}


def load_workload(name: str) -> workloads.Workload:
    if name in workloads.WORKLOADS:
        return workloads.build(name)
    pairs = np.load(name)["edges"]
    if not Path(name).stem.endswith("_directed"):
        pairs = np.concatenate([pairs, pairs[:, ::-1]])
    return workloads.Workload(
        int(pairs.max()) + 1, {"edge": (pairs[:, 0].copy(), pairs[:, 1].copy())}
    )


def save_workload(graph: workloads.Workload, path: Path) -> None:
    arrays: dict[str, Any] = {"num_nodes": np.array(graph.num_nodes)}
    for relation, ends in graph.relations.items():
        for end, ids in zip(("src", "dst"), ends):
            arrays[f"{relation}.{end}"] = ids.astype(np.int32, copy=False)
    np.savez(path, **arrays)


def machine_rates(device: str) -> tuple[float, float]:
    """Bytes a millisecond of a large copy, and f32 operations a millisecond of a large product."""
    source = torch.ones(1 << 26, device=device)
    target = torch.empty_like(source)
    square = torch.ones((4096 if device == "cuda" else 1024,) * 2, device=device)
    copy_ms = peers.median_ms(lambda: target.copy_(source), device, 0.1)
    product_ms = peers.median_ms(lambda: square @ square, device, 0.1)
    return 8 * source.numel() / copy_ms, 2 * len(square) ** 3 / product_ms


def floor_ms(op: str, graph: workloads.Workload, rates: tuple[float, float]) -> float:
    """The time to touch each tensor once in each direction, or to do the arithmetic if longer."""
    nodes, relations = graph.num_nodes, len(graph.relations)
    edges = sum(len(src) for src, _ in graph.relations.values())
    width = 300 if op == "biaffine" else peer_ops.HEADS * peer_ops.WIDTH
    inputs = {"gatv2": 2, "distance": 2, "dot": 3}.get(op, 1)
    tensors = (2 if op == "spmm" else 3) * inputs + 2 * relations
    per_edge = {"spmm": 2, "gat": 6}.get(op, 12) * width
    if graph.block_sizes is not None:  # the relations share their scores
        per_edge = 8 * width
    projections = 6 * nodes * width**2 if op == "biaffine" else 0
    traffic = 4 * nodes * width * tensors + 8 * edges
    return max(traffic / rates[0], (edges * per_edge + projections) / rates[1])


def run_peers(op: str, graph: workloads.Workload, args: argparse.Namespace) -> dict[str, Row]:
    """Each peer's figures. The first one that starts writes the tensors to `args.inputs`."""
    rows: dict[str, Row] = {}
    huge = sum(len(src) for src, _ in graph.relations.values()) > 100_000_000
    names = [] if args.peers == "none" else ["vendor-sparse"] if huge else args.peers.split(",")
    for peer in names:
        args.save_inputs = None if rows else args.inputs
        try:
            rows[peer] = peers.measure(peer, op, graph, args)
        except peer_ops.Unsupported:
            continue
        except (RuntimeError, ImportError) as error:
            print(f"  {peer} failed: {str(error).splitlines()[0][:100]}", file=sys.stderr)
        if args.device == "cuda":
            torch.cuda.empty_cache()
    return rows


def run_ours(binary: str, op: str, with_inputs: bool, args: argparse.Namespace) -> Row:
    command = [binary, "bench", "--json", "--mode", "fused", "--device", args.device]
    command += ["--graph", str(args.graph), "--op", op, "--seconds", str(args.seconds)]
    command += ["--inputs", str(args.inputs)] * with_inputs + args.flags.split()
    if op != "biaffine":
        command += ["--heads", str(peer_ops.HEADS), "--width", str(peer_ops.WIDTH)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run_builds(op: str, with_inputs: bool, args: argparse.Namespace) -> list[Row]:
    """The best round of this build, and of the other if there is one."""
    binaries = [args.binary, args.against] if args.against else [args.binary]
    rounds = [
        [run_ours(own, op, with_inputs, args) for own in binaries] for _ in range(args.rounds)
    ]
    return [min(rows, key=lambda row: row["train_ms"]) for rows in zip(*rounds)]


def agrees(ours: Row, theirs: Row) -> bool:
    names = ("output_norm", "gradient_norm")
    return all(math.isclose(ours[name], theirs[name], rel_tol=1e-4, abs_tol=1e-3) for name in names)


def describe(result: Row) -> str:
    def megabytes(row: Row) -> str:
        return f", {row['peak_bytes'] / 1e6:,.0f} MB" if "peak_bytes" in row else ""

    ours = result["fusegraph"]
    time = ours["train_ms"]
    parts = [f"{time:.4g} ms{megabytes(ours)}, {time / result['floor_ms']:.1f}x the floor"]
    for peer, row in result["peers"].items():
        verdict = "" if agrees(ours, row) else " NORMS DIFFER"
        ratio = row["train_ms"] / time
        parts.append(f"{ratio:.2f}x {peer} ({row['train_ms']:.4g} ms{megabytes(row)}){verdict}")
    return f"{result['case']:<28} " + "; ".join(parts)


def parse_arguments() -> argparse.Namespace:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--device", default="cpu", choices=list(DEFAULT_PEERS))
    parser.add_argument("--binary", default="target/release/fusegraph")
    parser.add_argument("--flags", default="", help="more flags for `fusegraph bench`")
    parser.add_argument("--peers", help="names from peer_ops.py, with commas, or none")
    parser.add_argument("--against", metavar="BINARY", help="another build, as one more peer")
    parser.add_argument("--rounds", type=int, default=1, help="run the builds in turn; best counts")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--cliffs", action="store_true", help="run each case at twelve sizes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write a line for each case")
    args = parser.parse_args()
    args.peers = args.peers or DEFAULT_PEERS[args.device]
    if args.cliffs:
        cases = args.cases or ["arxiv-like:gat", "arxiv-like:spmm"]
        args.cases = [f"{case}:{size}" for case in cases for size in CLIFFS]
    args.cases = args.cases or SMALL + (LARGE if args.device == "cuda" else [])
    return args


def main() -> None:
    args = parse_arguments()
    rates = machine_rates(args.device)
    print(f"copy {rates[0] / 1e6:,.0f} GB/s, f32 product {rates[1] / 1e6:,.0f} GFLOP/s")
    graphs: dict[str, workloads.Workload] = {}
    results: list[Row] = []
    with tempfile.TemporaryDirectory() as folder:
        args.graph, args.inputs = Path(folder, "graph.npz"), Path(folder, "inputs.npz")
        for case in args.cases:
            name, op, size = (*case.split(":"), "4x32")[:3]
            peer_ops.HEADS, peer_ops.WIDTH = map(int, size.split("x"))
            peer_ops.SCALE = peer_ops.WIDTH**-0.5
            if name not in graphs:
                graphs = {name: load_workload(name)}
                save_workload(graphs[name], args.graph)
            rows = run_peers(op, graphs[name], args)
            ours, *other = run_builds(op, bool(rows), args)
            rows |= dict(zip(["other build"], other))
            result = {"case": Path(case).name, "device": args.device, "peers": rows}
            result["fusegraph"] = ours
            results.append(result | {"floor_ms": floor_ms(op, graphs[name], rates)})
            print(describe(results[-1]), flush=True)
            if args.json:
                args.json.write_text("".join(json.dumps(row) + "\n" for row in results))
    if not all(agrees(row["fusegraph"], peer) for row in results for peer in row["peers"].values()):
        sys.exit("our norms differ from a peer's")


if __name__ == "__main__":
    main()
