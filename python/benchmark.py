"""Times a training step from PyTorch and from Rust. `python benchmark.py PATH/TO/fusegraph`

Both run the same operator on the same graph, in turns: forward, and the gradient of every input.
Prints a JSON line for each workload, with the median of the rounds' times and of their ratios.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import fusegraph
from fusegraph.ops import attend, u, v

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benches"))
import workloads

Step = Callable[[], object]


def biaffine(graph: fusegraph.Graph, device: str) -> Step:
    layer, names = fusegraph.nn.BiaffineAttention(300).to(device), graph.etypes
    h = torch.randn(graph.num_nodes(), 300, device=device, requires_grad=True)
    upstream = [torch.randn_like(h) for _ in names]

    def step() -> object:
        outputs = list(layer(graph, h, etypes=names).values())
        return outputs, torch.autograd.grad(outputs, [h, layer.weight], upstream)

    return step


def gat(graph: fusegraph.Graph, device: str) -> Step:
    x, left, right = (
        torch.randn(graph.num_nodes(), 4, width, device=device, requires_grad=True)
        for width in (32, 1, 1)
    )
    upstream = torch.randn_like(x)

    def step() -> object:
        out = attend(graph, (u(left) + v(right)).leaky_relu(0.2), u(x))
        return out, torch.autograd.grad(out, [x, left, right], upstream)

    return step


def pytorch_ms(step: Step, device: str, seconds: float) -> float:
    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
    step()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        synchronize()
        start = time.perf_counter()
        result = step()
        synchronize()
        times.append((time.perf_counter() - start) * 1e3)
        del result
    return statistics.median(times)


def rust_ms(file: Path, op: str, args: argparse.Namespace) -> float:
    command = [args.binary, "bench", "--graph", str(file), "--op", op, "--mode", "fused", "--json"]
    command += ["--device", args.device, "--seconds", str(args.seconds)]
    command += ["--threads", str(torch.get_num_threads())] if args.device == "cpu" else []
    return json.loads(subprocess.check_output(command))["train_ms"]


def compare(name: str, args: argparse.Namespace) -> dict[str, object]:
    workload = workloads.build(name)
    edges = {("_N", relation, "_N"): pair for relation, pair in workload.relations.items()}
    graph = fusegraph.heterograph(edges, {"_N": workload.num_nodes})
    operator = biaffine if len(edges) > 1 else gat
    step = operator(graph, args.device)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "graph.bin"
        fusegraph.save_graphs(file, graph)
        rounds = [
            (pytorch_ms(step, args.device, args.seconds), rust_ms(file, operator.__name__, args))
            for _ in range(args.rounds)
        ]
    ratios = [ours / theirs for ours, theirs in rounds]
    return {
        "workload": name,
        "op": operator.__name__,
        "device": args.device,
        "pytorch_ms": round(statistics.median(times[0] for times in rounds), 3),
        "rust_ms": round(statistics.median(times[1] for times in rounds), 3),
        "ratio": round(statistics.median(ratios), 3),
        "ratio_range": [round(min(ratios), 3), round(max(ratios), 3)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of the fusegraph command")
    parser.add_argument("workloads", nargs="*", default=["sentences", "arxiv-like"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one-thread", action="store_true", help="run backward on this thread")
    args = parser.parse_args()
    torch.autograd.set_multithreading_enabled(not args.one_thread)
    for name in args.workloads:
        print(json.dumps(compare(name, args)), flush=True)


if __name__ == "__main__":
    main()
