"""Times whole pieces of work beside DGL on the CPU.

python benches/workflows.py epoch cora.bin.gz        a GAT training step and an evaluation
python benches/workflows.py treebank dev.conllu      batching 32 sentences, and a hetero GAT on them
python benches/workflows.py sampling products.npz    two blocks of fan-out 10 for 1,024 seeds
"""

import gzip
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import torch
from torch.nn import functional as F

RELATIONS = ("parent", "child", "sibling")


def median_ms(items: Iterable[Any], work: Callable[[Any], object]) -> float:
    times = []
    for item in items:
        start = time.perf_counter()
        work(item)
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def epoch(path: Path) -> float:
    with tempfile.NamedTemporaryFile() as plain:
        plain.write(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        plain.flush()
        graph = dgl.add_self_loop(dgl.remove_self_loop(dgl.load_graphs(plain.name)[0][0]))
    features, labels, train = (graph.ndata[name] for name in ("feat", "label", "train_mask"))
    first = dgl.nn.GATConv(features.shape[1], 8, 8, 0.6, 0.6)
    second = dgl.nn.GATConv(64, int(labels.max()) + 1, 1, 0.6, 0.6)
    model = torch.nn.ModuleList([first, second])
    adam = torch.optim.Adam(model.parameters(), 0.005, weight_decay=5e-4)

    def logits(training: bool) -> torch.Tensor:
        model.train(training)
        return second(graph, F.elu(first(graph, features)).flatten(1)).flatten(1)

    def step(_: int) -> None:
        adam.zero_grad()
        F.cross_entropy(logits(True)[train.bool()], labels[train.bool()]).backward()
        adam.step()
        with torch.no_grad():
            logits(False).argmax(1)

    return median_ms(range(40), step)


def sentence_graph(block: str) -> dgl.DGLGraph:
    rows = [line.split("\t") for line in block.splitlines()]
    heads = torch.tensor([int(row[6]) - 1 for row in rows if row[0].isdigit()])
    words = (heads >= 0).nonzero().flatten()
    siblings = (heads[:, None] == heads).fill_diagonal_(False) & (heads >= 0)
    pairs = [(heads[words], words), (words, heads[words]), siblings.nonzero(as_tuple=True)]
    edges = {("word", name, "word"): pair for name, pair in zip(RELATIONS, pairs)}
    graph = dgl.heterograph(edges, {"word": len(heads)})
    graph.ndata["h"] = torch.randn(len(heads), 64)
    return graph


def treebank(path: Path) -> float:
    graphs = [sentence_graph(block) for block in path.read_text().strip().split("\n\n")]
    layers = [
        dgl.nn.HeteroGraphConv({name: dgl.nn.GATConv(64, 16, 4) for name in RELATIONS})
        for _ in range(2)
    ]

    @torch.no_grad()
    def run(first: int) -> None:
        batch = dgl.batch(graphs[first : first + 32])
        h = batch.ndata["h"]
        for layer in layers:
            h = F.elu(layer(batch, {"word": h})["word"].flatten(1))

    return median_ms(range(0, len(graphs) - 31, 32), run)


def sampling(path: Path) -> float:
    arrays = np.load(path)
    ends = tuple(torch.from_numpy(arrays[f"edge.{end}"]) for end in ("src", "dst"))
    graph = dgl.graph(ends, num_nodes=int(arrays["num_nodes"]), idtype=torch.int32).formats("csc")
    sampler = dgl.dataloading.NeighborSampler([10, 10])
    batches = torch.randperm(graph.num_nodes(), dtype=torch.int32).split(1024)[:100]
    return median_ms(batches, lambda seeds: sampler.sample_blocks(graph, seeds))


def ours(work: str, path: Path) -> float:
    if work == "epoch":
        flags = ["--device", "cpu", "--json"]
        command = ["cargo", "run", "-q", "--release", "--", "train", str(path), *flags]
        return json.loads(subprocess.check_output(command).splitlines()[-1])["epoch_ms"]
    command = ["cargo", "bench", "-q", "--bench", "workflows", "--", work, str(path)]
    return float(subprocess.check_output(command))


def main() -> None:
    works = {"epoch": epoch, "treebank": treebank, "sampling": sampling}
    if len(sys.argv) != 3 or sys.argv[1] not in works:
        sys.exit(__doc__)
    work, path = sys.argv[1], Path(sys.argv[2]).resolve()
    our_ms, their_ms = ours(work, path), works[work](path)
    print(f"{work} {path.name}: {our_ms:.3g} ms, {their_ms / our_ms:.1f}x dgl ({their_ms:.3g} ms)")


if __name__ == "__main__":
    main()
