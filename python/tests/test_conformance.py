"""Outputs and gradients against those stored from DGL."""

from itertools import pairwise

import pytest
import torch
from cases import cases, error, named_batch, named_graph, stored
from torch.nn import functional as F

import fusegraph
from fusegraph import nn, ops

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])


def tensors(case, field, device, dtype):
    found = {name: stored(case["family"], key).to(device) for name, key in case[field].items()}
    return {
        name: t.to(dtype).requires_grad_() if t.is_floating_point() else t
        for name, t in found.items()
    }


def compare(case, field, got, limit):
    assert case[field]
    for name, key in case[field].items():
        bound = limit if got[name].dtype == torch.float32 else 1e-11
        assert error(got[name], stored(case["family"], key)) <= bound, f"{field} {name}"


def check(case, outputs, leaves, limit):
    compare(case, "outputs", outputs, limit)
    upstream = [stored(case["family"], case["upstream"][name]).to(t) for name, t in outputs.items()]
    torch.autograd.backward(list(outputs.values()), upstream)
    compare(case, "grads", {name: leaves[name].grad for name in case["grads"]}, limit)


@pytest.mark.parametrize("case", cases("gspmm") + cases("gsddmm"))
def test_builtin(case, device, dtype):
    inputs, graph = tensors(case, "inputs", device, dtype), named_graph(case["graph"])
    message, reduce = case["args"]["message"], case["args"].get("reduce")
    operands = [inputs[side] for side in message.split("_") if side in inputs]
    name = f"{message}_{reduce}" if reduce else message
    if hasattr(ops, name):
        out = getattr(ops, name)(graph, *operands)
    else:
        left, operation, right = message.split("_")
        method = {"dot": "dot", "div": "__truediv__"}.get(operation, f"__{operation}__")
        x, y = (getattr(ops, side)(inputs[side]) for side in (left, right))
        out = ops.update_all(graph, getattr(x, method)(y), reduce)
    check(case, {"out": out}, inputs, 1e-5)


@pytest.mark.parametrize("case", cases("edge_softmax"))
def test_edge_softmax(case, device, dtype):
    inputs = tensors(case, "inputs", device, dtype)
    out = ops.edge_softmax(named_graph(case["graph"]), inputs["logits"], **case["args"])
    check(case, {"out": out}, inputs, 1e-5)


@pytest.mark.parametrize("together", [True, False], ids=["together", "apart"])
@pytest.mark.parametrize("case", cases("biaffine"))
def test_biaffine(case, together, device, dtype):
    inputs, graph = tensors(case, "inputs", device, dtype), named_graph(case["graph"])
    layer = nn.BiaffineAttention(inputs["h"].shape[1]).to(device, dtype)
    layer.load_state_dict({"weight": inputs["A"]})
    if together:
        outputs = layer(graph, inputs["h"], etypes=graph.etypes)
    else:
        outputs = {name: layer(graph[name], inputs["h"]) for name in graph.etypes}
    check(case, outputs, {"h": inputs["h"], "A": layer.weight}, 1e-4)


@pytest.mark.parametrize("get_attention", [False, True], ids=["fused", "with-weights"])
@pytest.mark.parametrize("case", cases("layers", "GATConv", "GATv2Conv", "DotGatConv"))
def test_layer(case, get_attention, device, dtype):
    args = {key: tuple(x) if isinstance(x, list) else x for key, x in case["args"].items()}
    layer = getattr(nn, case["op"])(**args).to(device, dtype).eval()
    layer.load_state_dict(tensors(case, "params", device, dtype))
    inputs = tensors(case, "inputs", device, dtype)
    feat = inputs["feat"] if "feat" in inputs else (inputs["feat_src"], inputs["feat_dst"])
    more = {name: t for name, t in inputs.items() if not name.startswith("feat")}
    out = layer(named_graph(case["graph"]), feat, get_attention=get_attention, **more)
    leaves = inputs | dict(layer.named_parameters())
    check(case, {"out": out[0] if get_attention else out}, leaves, 1e-4)


OTHERS = "GraphConv SAGEConv GINConv EdgeGATConv TransformerConv RelGraphConv HGTConv APPNPConv"
PYG_NAMES = {"in_channels": "in_feats", "out_channels": "out_feats", "heads": "num_heads"}
PYG_NAMES |= {"edge_dim": "edge_feats", "edge_attr": "edge_feat"}


def other_layer(op, args, case):
    if op == "HeteroGraphConv":
        names = named_graph(case["graph"]).etypes
        mods = {name: other_layer(args["layer"], args["layer_args"], case) for name in names}
        return nn.HeteroGraphConv(mods, args["aggregate"])
    if op == "GINConv":
        outputs, inputs = stored("layers", case["params"]["apply_func.weight"]).shape
        return nn.GINConv(torch.nn.Linear(inputs, outputs), **args)
    return getattr(nn, op)(**{PYG_NAMES.get(k, k): edge_argument(k, x) for k, x in args.items()})


@pytest.mark.parametrize("case", cases("layers", *OTHERS.split(), "HeteroGraphConv"))
def test_other_layer(case, device, dtype):
    layer = other_layer(case["op"], case["args"], case).to(device, dtype).eval()
    layer.load_state_dict(tensors(case, "params", device, dtype))
    graph, inputs = named_graph(case["graph"]), tensors(case, "inputs", device, dtype)
    if case["op"] == "HeteroGraphConv":
        outputs = layer(graph, inputs)
    else:
        feat = inputs["feat"] if "feat" in inputs else (inputs["feat_src"], inputs["feat_dst"])
        more = {PYG_NAMES.get(k, k): t for k, t in inputs.items() if not k.startswith("feat")}
        outputs = {"out": layer(graph, feat, **more)}
    leaves = inputs | dict(layer.named_parameters())
    for leaf in leaves.values():
        leaf.grad = torch.zeros_like(leaf) if leaf.requires_grad else None
    check(case, outputs, leaves, 1e-4)


def edge_argument(name, value):
    if name in ("apply_func", "edge_func", "gate_nn", "feat_nn"):
        steps = [(torch.nn.Linear(*pair), torch.nn.ReLU()) for pair in pairwise(value)]
        return torch.nn.Sequential(*sum(steps, ())[:-1])
    return tuple(value) if isinstance(value, list) else value


@pytest.mark.parametrize("case", [c for c in cases("edge_layers") if "GRUCell" not in c.id])
def test_edge_layer(case, device, dtype):
    args = {name: edge_argument(name, value) for name, value in case["args"].items()}
    layer = getattr(nn, case["op"])(**args).to(device, dtype).train(case["training"])
    layer.load_state_dict(tensors(case, "params", device, dtype))
    graph, inputs = named_batch(case["graph"]), tensors(case, "inputs", device, dtype)
    if case["without_self_loops"]:
        src, dst = graph.edges()
        graph = fusegraph.graph((src[src != dst], dst[src != dst]), num_nodes=graph.num_nodes())
    feat = inputs["feat"] if "feat" in inputs else (inputs["feat_src"], inputs["feat_dst"])
    out = layer(graph, feat, **{k: t for k, t in inputs.items() if not k.startswith("feat")})
    names = sorted(case["outputs"], key=lambda name: name != "out")
    outputs = dict(zip(names, out if isinstance(out, tuple) else [out], strict=True))
    leaves = inputs | dict(layer.named_parameters())
    # What a layer does not read has a stored gradient of zero.
    for leaf in leaves.values():
        leaf.grad = torch.zeros_like(leaf)
    check(case, outputs, leaves, 1e-4)


@pytest.mark.parametrize("case", cases("training", "gat"))
def test_training(case, device, dtype):
    args, graph = case["args"], named_graph(case["graph"])
    first = nn.GATConv(args["in_feats"], args["hidden"], args["heads"][0])
    second = nn.GATConv(args["hidden"] * args["heads"][0], args["classes"], args["heads"][1])
    model = torch.nn.ModuleDict({"layers": torch.nn.ModuleList([first, second])}).to(device, dtype)
    model.load_state_dict(tensors(case, "params", device, dtype))
    inputs = tensors(case, "inputs", device, dtype)
    ids, losses = inputs["train_ids"], []
    adam = torch.optim.Adam(
        model.parameters(), **args["adam"] | {"betas": tuple(args["adam"]["betas"])}
    )

    def logits():
        return second(graph, F.elu(first(graph, inputs["feat"])).flatten(1)).mean(1)

    for step in range(args["steps"]):
        adam.zero_grad()
        losses.append(F.cross_entropy(logits()[ids], inputs["labels"][ids]))
        losses[-1].backward()
        if step == 0:
            compare(case, "grads", {name: p.grad for name, p in model.named_parameters()}, 1e-4)
        adam.step()
    compare(case, "outputs", {"losses": torch.stack(losses), "logits": logits()}, 1e-4)
