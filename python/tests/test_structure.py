"""Readouts, transforms, and graphs from and to other libraries."""

import io
from pathlib import Path

import pytest
import torch
from cases import INDEX, cases, named_graph, small_graph, stored
from test_conformance import check, tensors
from torch.utils.data import DataLoader

import fusegraph


def featured(nodes=5, edges=9, device="cpu"):
    g = fusegraph.graph(torch.randint(nodes, (2, edges)).to(device).unbind(), num_nodes=nodes)
    g.ndata["x"], g.edata["w"] = torch.randn(nodes, 3).to(device), torch.randn(edges).to(device)
    return g


def typed():
    ends = {("a", "r", "b"): ([0, 2, 2], [1, 0, 1]), ("b", "s", "b"): ([0, 1], [0, 0])}
    g = fusegraph.heterograph(ends, {"a": 4, "b": 2})
    g.node_data("a")["x"], g.edge_data("r")["edge_attr"] = torch.randn(4, 2), torch.randn(3, 5)
    return g


def assert_same(got, want):
    assert (got.ntypes, got.canonical_etypes) == (want.ntypes, want.canonical_etypes)
    for ntype in want.ntypes:
        assert torch.equal(got.batch_num_nodes(ntype), want.batch_num_nodes(ntype))
        torch.testing.assert_close(dict(got.node_data(ntype)), dict(want.node_data(ntype)))
    for name in want.canonical_etypes:
        torch.testing.assert_close(got.edges(etype=name), want.edges(etype=name))
        torch.testing.assert_close(dict(got.edge_data(name)), dict(want.edge_data(name)))


@pytest.mark.parametrize("case", cases("readout"))
def test_readout(case, device):
    spec, inputs = INDEX["graphs"][case["graph"]], tensors(case, "inputs", device, torch.float64)
    plain = named_graph(case["graph"])
    members = [own["batch"] for own in spec["nodes"]]
    g = fusegraph.Graph(fusegraph._graph.build_structure(*plain._parts()[:2], members))
    how, kind = case["op"].split("_")
    if how == "softmax":
        out = getattr(fusegraph, case["op"])(g, inputs["feat"], **case["args"])
    else:
        readout = getattr(fusegraph, f"readout_{kind}")
        out = readout(g, inputs["feat"], inputs.get("weight"), **{"op": how} | case["args"])
    check(case, {"out": out}, inputs, 1e-11)


def test_a_readout_takes_names_and_follows_edges_that_were_appended(device):
    members = [featured(device=device), featured(2, 0, device), featured(4, 3, device)]
    g = fusegraph.add_self_loop(fusegraph.batch(members))
    want = torch.stack([own.edata["w"].sum() + own.num_nodes() for own in members])
    torch.testing.assert_close(fusegraph.readout_edges(g, "w"), want)
    for how, plain in (("sum", torch.sum), ("mean", torch.mean), ("max", torch.amax)):
        want = torch.stack([plain(own.ndata["x"], 0) for own in members])
        torch.testing.assert_close(getattr(fusegraph, f"{how}_nodes")(g, "x"), want)
    for got, member in zip(fusegraph.unbatch(g), members, strict=True):
        assert_same(got, fusegraph.add_self_loop(member))


def transformed(case, library, g):
    ids = {key: stored("transforms", own) for key, own in case.get("inputs", {}).items()}
    if "of_in_subgraph" in case["name"]:
        g = library.in_subgraph(g, ids)
    return getattr(library, case["op"])(g, *[ids] * bool(ids), **case["args"])


@pytest.mark.parametrize(
    "case", [c for c in cases("transforms") if "batch" not in c.values[0]["op"]]
)
def test_transform(case):
    case = case if case["op"] == "edge_subgraph" else case | {"args": {}}
    got = transformed(case, fusegraph, named_graph(case["graph"]))
    for ntype, want in zip(got.ntypes, case["result"]["nodes"], strict=True):
        assert got.num_nodes(ntype) == want["count"]
        for key, own in want["data"].items():
            assert got.node_data(ntype)[key].tolist() == stored("transforms", own).tolist()
    by_name = {own["type"][1]: own for own in case["result"]["edges"]}
    for name in got.canonical_etypes:
        want = by_name[name[1]]
        ends = [stored("transforms", want[end]).tolist() for end in ("src", "dst")]
        assert [ids.tolist() for ids in got.edges(etype=name)] == ends
        for key, own in want["data"].items():
            assert got.edge_data(name)[key].tolist() == stored("transforms", own).tolist()


def test_features_follow_their_nodes_and_edges(device):
    g = featured(8, 40, device)
    g.edata["w"].requires_grad_()
    mask = (torch.arange(8) % 3 > 0).to(device)
    for part in (fusegraph.node_subgraph(g, mask), fusegraph.edge_subgraph(g, [7, 2, 30])):
        assert torch.equal(part.ndata["x"], g.ndata["x"][part.ndata["_ID"]])
        assert torch.equal(part.edata["w"], g.edata["w"][part.edata["_ID"]])
        assert part.edata["w"].requires_grad
    src, dst = g.edges(device=device)
    assert torch.equal(fusegraph.remove_self_loop(g).edata["w"], g.edata["w"][src != dst])
    block = fusegraph.to_block(g, [5, 1])
    assert torch.equal(block.node_data("_N_dst")["x"], g.ndata["x"][[5, 1]])
    with pytest.raises(ValueError, match="does not fit 8"):
        fusegraph.node_subgraph(g, mask[:3])
    with pytest.raises(TypeError, match="not str"):
        fusegraph.reverse("graph")


def test_unbatch_undoes_batch():
    members = [typed(), typed()]
    for got, want in zip(fusegraph.unbatch(fusegraph.batch(members)), members, strict=True):
        assert_same(got, want)


def test_scipy():
    g = featured()
    del g.ndata["x"]
    matrix = fusegraph.to_scipy(g, "w")
    assert_same(fusegraph.from_scipy(matrix, "w"), g)
    wide = fusegraph.from_scipy(fusegraph.to_scipy(typed(), etype="r").tocsr())
    assert (wide.num_src_nodes(), wide.num_dst_nodes(), wide.num_edges()) == (4, 2, 3)
    with pytest.raises(TypeError, match="not Tensor"):
        fusegraph.from_scipy(torch.eye(2))


def test_networkx():
    import networkx

    g = featured()
    back = fusegraph.from_networkx(fusegraph.to_networkx(g, ["x"], ["w"]), ["x"], ["w", "id"])
    back = fusegraph.edge_subgraph(back, back.edata.pop("id").argsort(), relabel_nodes=False)
    del back.edata["_ID"]
    assert_same(back, g)
    path = fusegraph.from_networkx(networkx.Graph([("b", "a"), ("b", "c")]))
    assert sorted(zip(*(ids.tolist() for ids in path.edges()))) == [(0, 1), (1, 0), (1, 2), (2, 1)]
    with pytest.raises(KeyError, match="'y'"):
        fusegraph.from_networkx(networkx.path_graph(2), ["y"])


@pytest.mark.pyg
@pytest.mark.parametrize("make", [featured, typed])
@pytest.mark.parametrize("count", [1, 3])
def test_pyg(make, count):
    g = fusegraph.batch([make() for _ in range(count)])
    data = fusegraph.to_pyg(g)
    assert data.validate()
    assert getattr(data, "num_graphs", 1) == count
    assert_same(fusegraph.from_pyg(data), g)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_batches_graphs_by_default(workers, device):
    members = [featured() for _ in range(4)]
    pins = device.type == "cuda"
    loader = DataLoader([(g, 1.0) for g in members], 4, num_workers=workers, pin_memory=pins)
    ((got, labels),) = loader
    assert_same(got, fusegraph.batch(members))
    assert labels.shape == (4,)
    assert not pins or got.ndata["x"].is_pinned()


def test_torch_load_reads_a_graph_with_its_defaults():
    g, file = fusegraph.batch([typed(), typed()]), io.BytesIO()
    torch.save({"graph": g}, file)
    assert_same(torch.load(io.BytesIO(file.getvalue()))["graph"], g)


def test_a_graph_prints_its_features():
    assert repr(fusegraph.batch([featured()] * 2)).endswith(
        "batch_size=2, ndata={'x': float32[10, 3]}, edata={'w': float32[18]})"
    )
    assert "ndata={'a': {'x': float32[4, 2]}}" in repr(typed())


def test_the_version_is_the_crates():
    manifest = (Path(__file__).parents[2] / "Cargo.toml").read_text()
    assert f'\nversion = "{fusegraph.__version__}"\n' in manifest


def test_integers_are_copied_and_weigh_edges(device):
    g, ids = small_graph(), torch.arange(6, device=device) + 2**40
    assert torch.equal(fusegraph.ops.copy_u(g, ids), ids[g.edges()[0]])
    x, counts = torch.randn(6, 3, device=device), torch.arange(8, device=device)
    layers = (fusegraph.nn.GATConv(3, 2, 2), fusegraph.nn.GraphConv(3, 2), fusegraph.nn.GINConv())
    for layer in layers:
        got, want = (layer.to(device)(g, x, edge_weight=own) for own in (counts, counts.float()))
        assert torch.equal(got, want)
