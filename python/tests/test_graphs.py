"""Making, batching, pickling, loading and saving graphs."""

import pickle

import numpy as np
import pytest
import torch
from cases import ROOT, cases, dense_blocks, small_graph, stored
from torch.utils.data import DataLoader

import fusegraph
from fusegraph import ops


def content(graph):
    def table(data):
        return {name: (t.dtype, t.tolist()) for name, t in data.items()}

    nodes = [(n, graph.num_nodes(n), table(graph.node_data(n))) for n in graph.ntypes]
    edges = [
        (name, [ids.tolist() for ids in graph.edges(etype=name)], table(graph.edge_data(name)))
        for name in graph.canonical_etypes
    ]
    return nodes, edges


def shop():
    graph = fusegraph.heterograph(
        {("user", "plays", "game"): ([0, 2], [1, 0]), ("user", "follows", "user"): ([1], [2])},
        {"game": 4},
    )
    graph.node_data("user")["age"] = torch.arange(6.0).view(2, 3).T
    graph.edge_data("plays")["hours"] = torch.tensor([3, 4])
    return graph


def test_ids_may_be_lists_arrays_or_tensors(device):
    want = content(fusegraph.graph(([0, 2], [1, 0])))
    assert want[0][0][1] == 3
    assert content(fusegraph.graph((np.array([2, 0])[::-1], np.array([1, 0], np.int32)))) == want
    assert (
        content(fusegraph.from_edge_index(torch.tensor([[0, 1], [2, 0]], device=device).T)) == want
    )


def test_types_counts_and_slices():
    graph = shop()
    assert (graph.ntypes, graph.etypes) == (["game", "user"], ["follows", "plays"])
    assert (graph.num_nodes(), graph.num_nodes("user"), graph.num_edges()) == (7, 3, 3)
    plays = graph["plays"]
    assert (plays.num_src_nodes(), plays.num_dst_nodes()) == (3, 4)
    assert (plays.in_degrees().tolist(), plays.out_degrees().tolist()) == ([1, 1, 0, 0], [1, 0, 1])
    assert plays.edata is graph.edge_data("plays")
    assert graph.to("meta").node_data("user")["age"].is_meta
    assert not graph.node_data("user")["age"].is_meta
    bipartite = fusegraph.from_edge_index(torch.tensor([[0, 1], [4, 4]]), (2, 5))
    assert ops.copy_u_sum(bipartite, torch.ones(2)).tolist() == [0, 0, 0, 0, 2]


@pytest.mark.parametrize(
    ("kind", "words", "call"),
    [
        (ValueError, "-1", lambda: fusegraph.graph(([-1], [0]))),
        (ValueError, "7", lambda: fusegraph.graph(([7], [0]), num_nodes=3)),
        (ValueError, "2", lambda: fusegraph.graph(([0, 1], [0]))),
        (ValueError, "-3", lambda: fusegraph.graph(([0], [0]), num_nodes=-3)),
        (ValueError, str(2**40), lambda: fusegraph.graph(([2**40], [0]), num_nodes=3)),
        (TypeError, "float32", lambda: fusegraph.graph(([0.5], [0]))),
        (ValueError, r"\[3, 2\]", lambda: fusegraph.from_edge_index(torch.zeros(3, 2).long())),
        (KeyError, "plays", lambda: shop()["likes"]),
        (ValueError, "name one", lambda: shop().ndata),
        (ValueError, "no graphs", lambda: fusegraph.batch([])),
        (ValueError, "graph 1", lambda: fusegraph.batch([shop(), small_graph()])),
        (FileNotFoundError, "absent", lambda: fusegraph.load_graphs(ROOT / "absent.bin")),
        (ValueError, "cases.json", lambda: fusegraph.load_graphs(ROOT / "cases.json")),
    ],
)
def test_bad_input_is_named(kind, words, call):
    with pytest.raises(kind, match=words):
        call()


def test_a_batch_offsets_ids_and_joins_features():
    union = fusegraph.batch([shop(), shop()])
    assert [ids.tolist() for ids in union.edges(etype="plays")] == [[0, 2, 3, 5], [1, 0, 5, 4]]
    assert union.edge_data("plays")["hours"].tolist() == [3, 4, 3, 4]
    assert (union.batch_size, union.batch_num_nodes("game").tolist()) == (2, [4, 4])
    assert union.batch_num_edges("follows").tolist() == [1, 1]
    assert content(fusegraph.batch([shop()["follows"]] * 2)) == content(union["follows"])


STORES = {
    "item": lambda table, value: table.__setitem__("x", value),
    "update": lambda table, value: table.update({"x": value}),
    "keyword": lambda table, value: table.update(x=value),
    "setdefault": lambda table, value: table.setdefault("x", value),
    "union": lambda table, value: table.__ior__({"x": value}),
}
ORIGINS = {
    "new": lambda graph: graph,
    "moved": lambda graph: graph.to("cpu"),
    "slice": lambda graph: graph["_E"],
    "batch": lambda graph: fusegraph.batch([graph]),
    "pickled": lambda graph: pickle.loads(pickle.dumps(graph)),
}


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("store", STORES)
def test_a_feature_needs_a_row_for_each_node_or_edge(store, origin):
    graph = ORIGINS[origin](small_graph())
    for table, rows, items in ((graph.ndata, 6, "nodes"), (graph.edata, 8, "edges")):
        for shape in ((rows - 1, 2), (rows + 1,), ()):
            with pytest.raises(ValueError, match=f"'x' has shape .* the {rows} {items}"):
                STORES[store](table, torch.ones(shape))
        with pytest.raises(TypeError, match="'x' must be a torch.Tensor, not list"):
            STORES[store](table, [0] * rows)
        assert table == {}
        STORES[store](table, torch.arange(rows))
        assert pickle.loads(pickle.dumps(table))["x"].tolist() == list(range(rows))


def test_a_batch_names_the_member_whose_features_do_not_fit():
    graphs = [small_graph(), small_graph()]
    graphs[0].ndata["x"], graphs[1].ndata["x"] = torch.ones(6, 2), torch.ones(6, 3)
    with pytest.raises(ValueError, match=r"'x' has rows of shape \[3\] in graph 1"):
        fusegraph.batch(graphs)
    # Changed in place, so that the total is still right.
    graphs[0].ndata["x"].resize_(5, 2)
    graphs[1].ndata["x"].resize_(7, 2)
    with pytest.raises(ValueError, match=r"'x' of graph 0 has shape \[5, 2\]"):
        fusegraph.batch(graphs)


def test_pickling_keeps_features_and_batch_sizes():
    union = fusegraph.batch([shop(), shop()])
    for graph in (union, union["plays"]):
        twin = pickle.loads(pickle.dumps(graph))
        assert content(twin) == content(graph) and twin.batch_size == 2


def collate(graphs):
    union = fusegraph.batch(graphs)
    return union, ops.copy_u_sum(union, torch.ones(union.num_nodes()))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_loader_workers_can_batch_and_compute():
    graphs = [dense_blocks(["a"], 4, 200) for _ in range(4)]
    want = collate(graphs[:2])[1]
    loader = DataLoader(
        graphs, 2, collate_fn=collate, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    (union, sums), _ = loader
    assert torch.equal(sums, want) and torch.equal(union.in_degrees().float(), want)


@pytest.mark.parametrize("case", cases("files", "load_graphs"))
def test_files_that_dgl_wrote(case):
    def table(keys):
        tensors = {name: stored("files", key) for name, key in keys.items()}
        return {name: (t.dtype, t.tolist()) for name, t in tensors.items()}

    graphs, labels = fusegraph.load_graphs(ROOT / case["file"])
    assert {name: (t.dtype, t.tolist()) for name, t in labels.items()} == table(case["tensors"])
    for graph, want in zip(graphs, case["graphs"], strict=True):
        nodes = [(n["type"], n["count"], table(n["data"])) for n in want["nodes"]]
        edges = [
            (
                tuple(e["type"]),
                [stored("files", e[k]).tolist() for k in ("src", "dst")],
                table(e["data"]),
            )
            for e in want["edges"]
        ]
        assert content(graph) == (nodes, edges)


def test_saved_graphs_load_again(tmp_path, device):
    path, graphs = tmp_path / "graphs.bin", [shop(), shop()["plays"], small_graph()]
    fusegraph.save_graphs(path, [g.to(device) for g in graphs], {"y": torch.tensor([5, 6, 7])})
    assert [content(g) for g in fusegraph.load_graphs(path)[0]] == [content(g) for g in graphs]
    (last,), labels = fusegraph.load_graphs(str(path), [2])
    assert content(last) == content(graphs[2]) and labels["y"].tolist() == [7]
    last.ndata["short"] = torch.ones(6)
    last.ndata["short"].resize_(2)
    with pytest.raises(ValueError, match="short"):
        fusegraph.save_graphs(path, last)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8])
def test_edges_on_any_device_give_the_same_graph(device, dtype):
    pairs = torch.cartesian_prod(torch.arange(20), torch.arange(20)).T
    pairs = torch.cat([pairs[:, ::3], pairs[:, 1::2] + 20, torch.tensor([[0, 0], [41, 41]])], 1)
    given = pairs.to(device, dtype, copy=True)
    graph, same = fusegraph.from_edge_index(given, 43), fusegraph.from_edge_index(pairs, 43)
    given.fill_(0)  # The graph has its own copy.
    x = torch.randn(43, 16, device=device, requires_grad=True)
    results = []
    for own in (graph, same, fusegraph.batch([graph]), fusegraph.batch([same])):
        out = ops.attend(own, ops.u(x).dot(ops.v(x)) / 4, ops.u(x)) + ops.copy_u_mean(own, x)
        results.append([out, *torch.autograd.grad(out.square().sum(), x)])
        assert torch.equal(torch.stack(own.edges(device=device)), pairs.to(device))
        assert torch.equal(own.in_degrees(device=device).cpu(), pairs[1].bincount(minlength=43))
        assert torch.equal(own.out_degrees(), pairs[0].bincount(minlength=43))
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("bad", [3, -1, 2**40])
def test_an_id_out_of_range_has_one_error_on_every_device(device, bad):
    def message(place):
        with pytest.raises(ValueError, match=f"destination {bad}") as caught:
            fusegraph.from_edge_index(torch.tensor([[0, 1], [2, bad]], device=place), 3)
        return str(caught.value)

    assert message(device) == message("cpu")
