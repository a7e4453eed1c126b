"""The layers of `dgl.nn` on batches and blocks, and the loaders, files and changes of a graph."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import dgl
import dgl.function as fn
import torch
from common import Case, batch, features, graph, molecule, molecules, sizes
from dgl import nn as layers
from torch import nn

IN, OUT, BOND = 6, 8, 3


def layer(name: str, settings: Any, takes: str = "h", on_block: bool = False, **more: Any) -> Case:
    """`takes` names the arguments after the graph."""
    members = molecules(3, loops=True)
    nodes, edges = sizes(members)
    given = {
        "h": features(nodes, IN),
        "h0": features(nodes, IN),
        "x": features(edges, BOND),
        "wide": features(edges, IN),
        "w": (0.5 + torch.rand(edges)).requires_grad_(),
        "etype": torch.randint(3, (edges,)),
        "ntype": torch.randint(2, (nodes,)),
        "lambda": 1.5 + torch.rand(3),
        "largest": torch.tensor(1.8),
    }

    def run(net: nn.Module, x: Any) -> Any:
        g, args = batch(x[0]), [x[1].get(key) for key in takes.split()]
        if name.startswith("Dense"):
            return net(g.adj_external(ctx=g.device).to_dense(), *args)
        if on_block:
            seeds = g.nodes()[::3].contiguous()
            g = dgl.to_block(dgl.in_subgraph(g, seeds), seeds)
            args = [args[0][g.srcdata[dgl.NID]]]
        return net(g, *args)

    made = [own() if isinstance(own, partial) else own for own in settings]
    inputs = {key: given[key] for key in takes.split() if key != "none"}
    return Case(getattr(layers, name)(*made, **more), [members, inputs], run)


def plain(name: str, settings: Any, inputs: Callable[[], Any]) -> Case:
    return Case(getattr(layers, name)(*settings), inputs(), lambda net, x: net(*x))


def sampled(by_edges: bool) -> Case:
    """All neighbours are taken, so that both libraries compute the same."""

    def run(net: Any, x: Any) -> Any:
        g = graph(x[0])
        g.ndata["h"], outputs = x[1], []
        sampler, ids = dgl.dataloading.MultiLayerFullNeighborSampler(2), g.nodes()[:12]
        if by_edges:
            sampler = dgl.dataloading.as_edge_prediction_sampler(sampler, exclude="self")
        for _, targets, blocks in dgl.dataloading.DataLoader(g, ids, sampler, batch_size=5):
            h = x[1][blocks[0].srcdata[dgl.NID]]
            for conv, block in zip(net, blocks):
                h = conv(block, h).tanh()
            outputs.append(dgl.ops.u_dot_v(targets, h, h) if by_edges else h)
        return outputs

    net = nn.ModuleList([layers.SAGEConv(IN, OUT, "mean"), layers.SAGEConv(OUT, OUT, "gcn")])
    return Case(net, [molecule(40), features(40, IN)], run)


def from_a_file() -> Case:
    def run(net: Any, x: Any) -> Any:
        graphs = [graph(member).cpu() for member in x[0]]
        for g, rows in zip(graphs, x[1].cpu().split([g.num_nodes() for g in graphs])):
            g.ndata["h"] = rows
        with tempfile.TemporaryDirectory() as folder:
            dgl.save_graphs(f"{folder}/graphs.bin", graphs, {"y": torch.arange(5.0)})
            graphs, labels = dgl.load_graphs(f"{folder}/graphs.bin")
        outputs = []
        for g, y in dgl.dataloading.GraphDataLoader(list(zip(graphs, labels["y"])), batch_size=2):
            g = g.to(x[1].device)
            g.ndata["h"] = net(g, g.ndata["h"]).flatten(1)
            top = dgl.topk_nodes(g, "h", 3, sortby=0)[0]
            outputs += [dgl.max_nodes(g, "h") * y.to(g.device)[:, None], top]
            outputs.append(dgl.unbatch(g)[-1].ndata["h"])
        return outputs

    members = molecules(5, loops=True)
    return Case(layers.GATConv(IN, OUT, 2), [members, torch.randn(sizes(members)[0], IN)], run)


def changed() -> Case:
    def run(net: Any, x: Any) -> Any:
        g = graph(x[0], torch.int32)
        g.ndata["h"] = net(x[1])
        g.apply_edges(fn.u_dot_v("h", "h", "w"))
        g.add_nodes(2, {"h": net(x[1][:2])})
        g.add_edges([20, 21, 3], [0, 20, 21])
        g.remove_nodes([5])
        g.remove_edges([1, 4])
        g = dgl.add_self_loop(dgl.add_reverse_edges(g, copy_edata=True))
        g.apply_edges(lambda edges: {"w": edges.data["w"] * edges.dst["h"][:, :1]}, [0, 2, 7])
        g.edata["a"] = dgl.ops.edge_softmax(g, g.edata["w"])
        g.pull([0, 3, 9], fn.u_mul_e("h", "a", "m"), fn.sum("m", "h"))
        part = g.subgraph([9, 0, 1, 2, 3, 4])
        part.update_all(fn.copy_u("h", "m"), fn.max("m", "out"))
        return g.ndata["h"], part.ndata["out"], g.adj() @ g.ndata["h"]

    return Case(nn.Linear(IN, OUT), [molecule(20), features(20, IN)], run)


def _linear(inputs: int, outputs: int) -> Any:
    return partial(nn.Linear, inputs, outputs)


def _triples() -> Any:
    return features(9, IN), features(9, IN), torch.randint(3, (9,))


_PNA = (IN, OUT, ["mean", "max", "sum"], ["identity", "amplification"], 1.2)
_LAYERS: list[Any] = [
    ("GraphConv", (IN, OUT), "h none w"),
    ("EdgeWeightNorm", (), "w"),
    ("GATConv", (IN, OUT, 2), "h w"),
    ("GATv2Conv", (IN, OUT, 2), "h"),
    ("DotGatConv", (IN, OUT, 2), "h"),
    ("EGATConv", (IN, BOND, OUT, 4, 2), "h x w"),
    ("EdgeGATConv", (IN, BOND, OUT, 2), "h x"),
    ("AGNNConv", (), "h"),
    ("TAGConv", (IN, OUT), "h"),
    ("SGConv", (IN, OUT, 2), "h w"),
    ("APPNPConv", (3, 0.1), "h"),
    ("GCN2Conv", (IN, 2), "h h0"),
    ("ChebConv", (IN, OUT, 3), "h lambda"),
    ("SAGEConv", (IN, OUT, "pool"), "h"),
    ("GINConv", (_linear(IN, OUT),), "h"),
    ("GINEConv", (_linear(IN, OUT),), "h wide"),
    ("GatedGraphConv", (IN, OUT, 2, 3), "h etype"),
    ("GatedGCNConv", (IN, BOND, OUT), "h x"),
    ("GMMConv", (IN, OUT, BOND, 2, "max", True), "h x"),
    ("NNConv", (IN, OUT, _linear(BOND, IN * OUT)), "h x"),
    ("EdgeConv", (IN, OUT), "h"),
    ("CFConv", (IN, BOND, 5, OUT), "h x"),
    ("PNAConv", _PNA, "h"),
    ("RelGraphConv", (IN, OUT, 3, "basis", 2), "h etype"),
    ("HGTConv", (IN, 4, 2, 2, 3, 0.0), "h ntype etype"),
    ("DenseGraphConv", (IN, OUT), "h"),
    ("DenseSAGEConv", (IN, OUT), "h"),
    ("DenseChebConv", (IN, OUT, 3), "h largest"),
    ("SumPooling", (), "h"),
    ("AvgPooling", (), "h"),
    ("MaxPooling", (), "h"),
    ("SortPooling", (12,), "h"),
    ("WeightAndSum", (IN,), "h"),
    ("GlobalAttentionPooling", (_linear(IN, 1),), "h"),
    ("Set2Set", (IN, 2, 1), "h"),
    ("SetTransformerEncoder", (IN, 2, 4, 5, 1, "isab", 3), "h"),
    ("SetTransformerDecoder", (IN, 2, 4, 5, 1, 2), "h"),
    ("LabelPropagation", (2, 0.5, "row"), "h"),
]
MODELS: dict[str, Callable[[], Case]] = {
    **{name: partial(layer, name, settings, takes) for name, settings, takes in _LAYERS},
    "GCN2Conv_apart": partial(layer, "GCN2Conv", (IN, 2), "h h0 w", project_initial_features=False),
    "GraphConv_block": partial(layer, "GraphConv", (IN, OUT), on_block=True),
    "GATConv_block": partial(layer, "GATConv", (IN, OUT, 2), on_block=True, residual=True),
    "SAGEConv_block": partial(layer, "SAGEConv", (IN, OUT, "lstm"), on_block=True),
    "JumpingKnowledge": partial(
        plain, "JumpingKnowledge", ("lstm", IN, 2), lambda: [_triples()[:2]]
    ),
    "EdgePredictor": partial(plain, "EdgePredictor", ("cos", IN, 2), lambda: _triples()[:2]),
    "TransE": partial(plain, "TransE", (3, IN), _triples),
    "TransR": partial(plain, "TransR", (3, 4, IN), _triples),
    "TypedLinear": partial(plain, "TypedLinear", (IN, OUT, 3), lambda: _triples()[1:]),
    "WeightBasis": partial(plain, "WeightBasis", ((2, 3), 2, 4), list),
    "node_loader": partial(sampled, False),
    "edge_loader": partial(sampled, True),
    "from_a_file": from_a_file,
    "changed": changed,
}
