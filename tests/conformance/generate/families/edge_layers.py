"""Layers with a network on each edge, and the pooling and the cell that their models use.

`args` holds the constructor's keyword arguments, and the inputs beside the node features are the
keyword arguments of `forward`. A module that a constructor takes is described by its widths: those
of a `Sequential` of linear layers with a ReLU between them. Two fields are this family's own:

- `training`: the layer is in training mode, so its batch normalisation uses the batch.
- `without_self_loops`: the graph's loops are removed first, and the other edges keep their order.
"""

from functools import partial

import dgl
import dgl.nn
from dgl import DGLGraph
from torch import nn

from ..family import Family
from ..networks import MeshGraphNetBlock, mlp
from ..record import record
from ..store import Json, Tensors
from ..weights import randomise
from .layers import features, split


def generate(family: Family) -> None:
    for layer in (egnn, cfconv, gine, gated_gcn, pna, edge_conv, nnconv, mesh, pooling, gru):
        layer(family)


def egnn(family: Family) -> None:
    # On a loop, DGL's gradient for the coordinates is NaN.
    for label, name, edge_width in (
        ("plain", "mixed", 0),
        ("edge_feat", "mixed", 2),
        ("plain", "dense_batch", 0),
    ):
        graph = dgl.remove_self_loop(family.graph(name))
        args = widths(family, "in_size", "hidden_size", "out_size") | {"edge_feat_size": edge_width}
        inputs = features(family, name, args["in_size"])
        inputs["coord_feat"] = family.draw.normal(graph.num_nodes(), 3)
        if edge_width:
            inputs["edge_feat"] = family.draw.normal(graph.num_edges(), edge_width)
        module = dgl.nn.EGNNConv(**args)
        add(family, label, name, args, inputs, module, ("out", "coord"), without_self_loops=True)


def cfconv(family: Family) -> None:
    for graph in ("mixed", "bipartite", "hub"):
        args = widths(family, "node_in_feats", "edge_in_feats", "hidden_feats", "out_feats")
        inputs = features(family, graph, args["node_in_feats"])
        inputs |= edge_rows(family, graph, args["edge_in_feats"], "edge_feats")
        add(family, "plain", graph, args, inputs, dgl.nn.CFConv(**args))


def gine(family: Family) -> None:
    for graph, learn_eps in (("mixed", True), ("bipartite", False)):
        sizes = list(widths(family, "in", "hidden", "out").values())
        inputs = features(family, graph, sizes[0]) | edge_rows(family, graph, sizes[0])
        module = dgl.nn.GINEConv(mlp(sizes), learn_eps=learn_eps)
        add(family, "plain", graph, {"apply_func": sizes, "learn_eps": learn_eps}, inputs, module)


def gated_gcn(family: Family) -> None:
    names = ("input_feats", "edge_feats", "output_feats")
    equal = dict.fromkeys(names, family.draw.size(3, 6))
    variants: list[tuple[str, str, Json]] = [
        ("residual", "mixed", equal),
        ("training", "mixed", equal),
        ("bare", "small", equal | {"batch_norm": False, "residual": False}),
        ("projected", "small", dict(zip(names, (5, 2, 3), strict=True))),
    ]
    for label, graph, args in variants:
        inputs = features(family, graph, args["input_feats"])
        inputs |= edge_rows(family, graph, args["edge_feats"])
        module = dgl.nn.GatedGCNConv(**args)
        add(family, label, graph, args, inputs, module, ("out", "edge"), label == "training")


def pna(family: Family) -> None:
    # DGL's `std` loses its digits where a node has a few similar messages, so it gets many.
    every = {
        "aggregators": ["mean", "max", "min", "std", "sum"],
        "scalers": ["identity", "amplification", "attenuation"],
    }
    few = {"aggregators": ["mean", "max"], "scalers": ["attenuation", "identity"]}
    variants: list[tuple[str, str, Json]] = [
        ("residual", "dense_batch", every | {"in_size": 3, "out_size": 3}),
        ("towers", "ragged_batch", few | {"in_size": 6, "out_size": 4, "num_towers": 2}),
        ("edge_feat", "dense_batch", every | {"in_size": 4, "out_size": 4, "num_towers": 2}),
        ("training", "mixed", few | {"in_size": 3, "out_size": 3, "residual": False}),
    ]
    for label, graph, options in variants:
        args = options | {"delta": 1.25, "edge_feat_size": 3 if label == "edge_feat" else 0}
        inputs = features(family, graph, args["in_size"])
        if args["edge_feat_size"]:
            inputs |= edge_rows(family, graph, args["edge_feat_size"])
        module = dgl.nn.PNAConv(**args)
        add(family, label, graph, args, inputs, module, training=label == "training")


def edge_conv(family: Family) -> None:
    for label, graph in (
        ("plain", "mixed"),
        ("plain", "bipartite"),
        ("batch_norm", "mixed"),
        ("training", "mixed"),
    ):
        args = widths(family, "in_feat", "out_feat")
        args |= {"batch_norm": label != "plain", "allow_zero_in_degree": True}
        inputs, module = features(family, graph, args["in_feat"]), dgl.nn.EdgeConv(**args)
        add(family, label, graph, args, inputs, module, training=label == "training")


def nnconv(family: Family) -> None:
    variants: list[tuple[str, str, Json]] = [
        ("mean", "mixed", {"in_feats": 4, "out_feats": 3}),
        ("sum", "bipartite", {"in_feats": (3, 5), "out_feats": 2, "residual": True}),
        ("max", "mixed", {"in_feats": 3, "out_feats": 3, "residual": True, "bias": False}),
    ]
    for kind, graph, options in variants:
        args, width = options | {"aggregator_type": kind}, options["in_feats"]
        matrix = (width[0] if isinstance(width, tuple) else width) * args["out_feats"]
        sizes = [*widths(family, "edge", "hidden").values(), matrix]
        inputs = features(family, graph, width) | edge_rows(family, graph, sizes[0], "efeat")
        module = dgl.nn.NNConv(edge_func=mlp(sizes), **args)
        add(family, kind, graph, args | {"edge_func": sizes}, inputs, module)


def mesh(family: Family) -> None:
    for graph, hidden in (("mixed", [7, 6]), ("bipartite", [5]), ("no_edges", [4])):
        args = widths(family, "node_feats", "edge_feats") | {"hidden_feats": hidden}
        inputs = features(family, graph, args["node_feats"])
        inputs |= edge_rows(family, graph, args["edge_feats"])
        add(family, "plain", graph, args, inputs, MeshGraphNetBlock(**args), ("out", "edge"))


def pooling(family: Family) -> None:
    for label, graph in (("plain", "dense_batch"), ("feat_nn", "ragged_batch")):
        width, hidden, out = widths(family, "in", "hidden", "out").values()
        args = {"gate_nn": [width, hidden, 1]}
        if label == "feat_nn":
            args["feat_nn"] = [width, out]
        module = dgl.nn.GlobalAttentionPooling(**{name: mlp(args[name]) for name in args})
        add(family, label, graph, args, features(family, graph, width), module)


def gru(family: Family) -> None:
    """The graph only gives the number of rows."""

    def call(module: nn.Module, _: DGLGraph, inputs: Tensors) -> Tensors:
        return {"out": module(**inputs)}

    rows = family.graph("small").num_nodes()
    for label, bias in (("plain", True), ("no_bias", False)):
        args = widths(family, "input_size", "hidden_size") | {"bias": bias}
        inputs = {
            "input": family.draw.normal(rows, args["input_size"]),
            "hx": family.draw.normal(rows, args["hidden_size"]),
        }
        module = nn.GRUCell(**args)
        randomise(family.draw, module)
        record(
            family, "GRUCell", label, "small", args, inputs, partial(call, module), module=module
        )


def widths(family: Family, *names: str) -> Json:
    return {name: family.draw.size(3, 7) for name in names}


def edge_rows(family: Family, graph: str, width: int, name: str = "edge_feat") -> Tensors:
    return {name: family.draw.normal(family.graph(graph).num_edges(), width)}


def add(
    family: Family,
    label: str,
    graph: str,
    args: Json,
    inputs: Tensors,
    module: nn.Module,
    outputs: tuple[str, ...] = ("out",),
    training: bool = False,
    without_self_loops: bool = False,
) -> None:
    def call(built: DGLGraph, tensors: Tensors) -> Tensors:
        feat, rest = split(tensors)
        results = module(dgl.remove_self_loop(built) if without_self_loops else built, feat, **rest)
        return dict(zip(outputs, results if len(outputs) > 1 else [results], strict=True))

    randomise(family.draw, module.train(training))
    for name, value in module.state_dict().items():
        if name.endswith("running_var"):
            value.copy_(family.draw.positive(*value.shape))
    record(family, type(module).__name__, label, graph, args, inputs, call, module=module)
    family.cases[-1] |= {"training": training, "without_self_loops": without_self_loops}
