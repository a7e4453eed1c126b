"""The conformance cases, and the small graphs that other tests share."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import fusegraph

ROOT = Path(
    os.environ.get("FUSEGRAPH_CASES", Path(__file__).parents[2] / "tests/conformance/cases")
)
INDEX = json.loads((ROOT / "cases.json").read_text())


def cases(family, *ops):
    found = [c for c in INDEX["cases"] if c["family"] == family and (not ops or c["op"] in ops)]
    assert found, f"the index has no {family} case"
    return [pytest.param(case, id=case["name"]) for case in found]


@cache
def _file(family):
    data = (ROOT / f"{family}.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def stored(family, key):
    header, data = _file(family)
    entry = header[key]
    name = entry["dtype"].replace("BF", "bfloat").replace("F", "float").replace("I", "int")
    dtype = getattr(torch, name.replace("U", "uint").lower())
    raw = np.frombuffer(data[slice(*entry["data_offsets"])], np.uint8)
    flat = torch.from_numpy(raw.copy()).view(dtype) if len(raw) else torch.empty(0, dtype=dtype)
    return flat.reshape(entry["shape"])


def named_graph(name):
    spec = INDEX["graphs"][name]
    edges = {
        tuple(e["type"]): (stored("graphs", e["src"]), stored("graphs", e["dst"]))
        for e in spec["edges"]
    }
    return fusegraph.heterograph(edges, {n["type"]: n["count"] for n in spec["nodes"]})


def named_batch(name):
    """A graph with one relation, as the batch of its members if it has any."""
    graph, spec = named_graph(name), INDEX["graphs"][name]
    if "batch" not in spec["nodes"][0]:
        return graph
    nodes, edges = (spec[kind][0]["batch"] for kind in ("nodes", "edges"))
    lists = torch.stack(graph.edges()).split(edges, 1)
    return fusegraph.batch(
        [fusegraph.from_edge_index(own - sum(nodes[:i]), nodes[i]) for i, own in enumerate(lists)]
    )


def error(got, want):
    assert got.shape == want.shape
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    return float((got - want).norm() / want.norm().clamp(min=1))


def small_graph():
    """Six nodes and eight edges, with a repeated edge, a loop, and no edge into node 5."""
    return fusegraph.graph(([0, 1, 2, 2, 3, 4, 5, 3], [1, 2, 0, 0, 3, 1, 4, 1]), num_nodes=6)


def dense_blocks(names=("a", "b"), blocks=3, size=20):
    """Relations that each keep most pairs within each block, so that they run as tiles."""
    inside = torch.block_diag(*[torch.ones(size, size)] * blocks)
    edges = {
        ("n", name, "n"): (inside * torch.rand_like(inside) > 0.2).nonzero().unbind(1)
        for name in names
    }
    return fusegraph.heterograph(edges, {"n": blocks * size})


def plain_attend(graph, score, message):
    """`attend` in PyTorch alone. Both functions take the sources and the destinations."""
    src, dst = graph.edges()
    scores, messages = score(src, dst), message(src, dst)
    dst, rows = dst.to(scores.device), graph.num_dst_nodes()
    weights = scores.exp()
    totals = weights.new_zeros(rows, *weights.shape[1:]).index_add(0, dst, weights)
    weighted = weights / totals[dst] * messages
    return weighted.new_zeros(rows, *weighted.shape[1:]).index_add(0, dst, weighted)
