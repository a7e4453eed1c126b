"""Heterogeneous models of OpenHGNN, unchanged, on a whole graph and on blocks.

pip install --no-deps openhgnn==0.7.0
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import dgl
import torch
from common import Case, features

WIDTH, COUNTS = 16, {"author": 14, "paper": 20, "venue": 4}
FORWARD = [("author", "writes", "paper"), ("paper", "in", "venue")]
BACK = [("paper", "by", "author"), ("venue", "has", "paper")]
SETTINGS = {
    "in_dim": WIDTH,
    "hidden_dim": WIDTH,
    "out_dim": WIDTH,
    "attn_dim": 8,
    "edge_dim": 8,
    "num_layers": 2,
    "num_heads": 2,
    "num_channels": 2,
    "n_bases": 2,
    "k_layer": 2,
    **dict.fromkeys(("dropout", "feats_drop_rate", "edge_drop"), 0.0),
    **dict.fromkeys(("norm", "bias", "residual", "identity", "norm_emd_flag"), True),
    "batchnorm": False,
    "slope": 0.2,
    "alpha": 0.1,
    "beta": 0.1,
    "comp_fn": "sub",
    "category": "paper",
    "out_node_type": ["paper"],
    "meta_paths_dict": {"PAP": [BACK[0], FORWARD[0]], "PVP": [FORWARD[1], BACK[1]]},
}


def edges(first: str, second: str) -> list[torch.Tensor]:
    """Distinct, and at least one for each node."""
    joined = torch.rand(COUNTS[first], COUNTS[second]) < 0.15
    steps = torch.arange(max(joined.shape))
    joined[steps % COUNTS[first], steps % COUNTS[second]] = True
    return list(joined.nonzero().T.contiguous())


def build(ends: Any) -> Any:
    data = dict(zip(FORWARD, map(tuple, ends))) | {r: (b, a) for r, (a, b) in zip(BACK, ends)}
    return dgl.heterograph(data, COUNTS)


def model(module: str, name: str = "", on_blocks: bool = False, **changes: Any) -> Case:
    def run(net: Any, x: Any) -> Any:
        g, rows = build(x[0]), dict(x[1])
        if not on_blocks:
            return net(g, rows)
        sampler = dgl.dataloading.MultiLayerFullNeighborSampler(2)
        inputs, _, blocks = sampler.sample(g, {"paper": g.nodes("paper")[:6]})
        return net(blocks, {kind: rows[kind][ids] for kind, ids in inputs.items()})["paper"]

    ends = [edges(first, second) for first, _, second in FORWARD]
    kind = getattr(import_module(f"openhgnn.models.{module}"), name or module)
    net = kind.build_model_from_args(SimpleNamespace(**SETTINGS | changes), build(ends))
    return Case(net, [ends, {kind: features(count, WIDTH) for kind, count in COUNTS.items()}], run)


MODELS: dict[str, Callable[[], Case]] = {
    **{
        name: partial(model, name)
        for name in "RGCN RGAT HGT SimpleHGN HetSANN ieHGCN CompGCN HPN fastGTN".split()
    },
    "HAN": partial(model, "HAN", num_heads=[2]),
    "GTN": partial(model, "GTN_sparse", "GTN"),
    "RGCN_blocks": partial(model, "RGCN", on_blocks=True),
    "RGAT_blocks": partial(model, "RGAT", on_blocks=True),
    "ieHGCN_blocks": partial(model, "ieHGCN", on_blocks=True),
}
