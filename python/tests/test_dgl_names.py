"""The parts of `fusegraph.dgl` that no drawn sequence reaches, against real DGL."""

import http.server
import inspect
import io
import os
import tarfile
import threading
import warnings
import zipfile
from functools import partial
from pathlib import Path

import pytest
import torch
from test_dgl_calls import assert_same, plain

import fusegraph.dgl as ours

pytestmark = pytest.mark.dgl
SHARED = Path(os.environ.get("FUSEGRAPH_SHARED", Path(__file__).parents[3] / "shared"))


def simple(dgl):
    torch.manual_seed(1)
    g = dgl.graph((torch.rand(7, 7) < 0.4).nonzero().T.contiguous().unbind(), num_nodes=7)
    g.ndata["h"], g.edata["w"] = torch.rand(7, 3), torch.rand(g.num_edges())
    return g


def typed(dgl):
    data = {("a", "x", "b"): ([0, 1, 1], [1, 0, 1]), ("b", "y", "a"): ([0, 1], [2, 2])}
    g = dgl.heterograph(data | {("a", "z", "a"): ([0, 2], [0, 1])})
    g.nodes["a"].data["h"], g.edges["x"].data["w"] = torch.eye(3), torch.arange(3.0)
    return g


def unordered(g):
    """For results whose edges DGL gives in no fixed order."""
    found = []
    for name in g.canonical_etypes:
        columns = [*g.edges(etype=name), *(x for _, x in sorted(g.edges[name].data.items()))]
        found.append(torch.tensor(sorted(zip(*(own.tolist() for own in columns)))))
    return g.canonical_etypes, found, [dict(g.nodes[ntype].data) for ntype in g.ntypes]


def through_networkx(dgl):
    import networkx

    own = simple(dgl).to_networkx(["h"], ["w"])
    typed_form = typed(dgl).to_networkx(["h"], ["w"])
    return [
        dgl.from_networkx(own, ["h"], ["w"], "id"),
        dgl.from_networkx(networkx.petersen_graph()),
        dgl.DGLGraph(networkx.path_graph(3)),
        list(typed_form.nodes(data=True)),
        list(typed_form.edges(data=True)),
        sorted(typed(dgl).metagraph().edges),
    ]


def through_scipy(dgl):
    import scipy.sparse

    matrix = scipy.sparse.random(5, 5, 0.4, "csr", random_state=0)
    return dgl.from_scipy(matrix, "w"), dgl.bipartite_from_scipy(matrix[:3], "u", "e", "v", "w")


def built_up(dgl):
    g = dgl.DGLGraph()
    g.add_nodes(2, {"h": torch.ones(2, 2)})
    g.add_edges(0, [1, 3])
    g.edges[0, 3].data["w"] = torch.ones(1, 2)
    return g, repr(g), repr(typed(dgl)), repr(dgl.to_block(g)), repr(dgl.to_block(typed(dgl)))


def saved(dgl, folder):
    other = ours if dgl is not ours else __import__("dgl")
    dgl.save_graphs(f"{folder}/new/g.bin", [simple(dgl), typed(dgl)], {"y": torch.arange(2)})
    graphs = other.load_graphs(f"{folder}/new/g.bin"), dgl.load_graphs(f"{folder}/new/g.bin", [1])
    mine, theirs = (getattr(own.data, "utils", own.data) for own in (dgl, other))
    written = mine.save_tensors(f"{folder}/t.bin", {"t": torch.eye(2)})
    return graphs, bool(written), theirs.load_tensors(f"{folder}/t.bin")


def points(count):
    return torch.randn(count, 3, generator=torch.Generator().manual_seed(0))


def on_ops(dgl):
    g, sizes = simple(dgl), torch.tensor([3, 0, 4])
    h, w, kinds = g.ndata["h"], g.edata["w"], torch.tensor([0, 2, 1, 1, 0, 2, 2])
    return [
        dgl.ops.gsddmm(g, "div", w[:, None], h, "e", "v"),
        dgl.ops.gspmm(g, "copy_rhs", "mean", None, w),
        dgl.ops.e_dot_v(g, dgl.ops.copy_u(g, h), h),
        dgl.ops.u_sub_e_sum(g, h, w),
        dgl.u_mul_v(g, h, h),
        dgl.ops.edge_softmax(g, w[:5], torch.tensor([0, 2, 3, 5, 8])),
        dgl.ops.segment_reduce(sizes, h, "sum"),
        dgl.ops.segment_softmax(sizes, h),
        dgl.ops.segment_mm(h, points(9).view(3, 3, 3), sizes),
        dgl.ops.gather_mm(h, points(9).view(3, 3, 3), idx_b=kinds),
    ]


def on_sparse(dgl):
    g = simple(dgl)
    a = dgl.sparse.val_like(g.adj(), g.edata["w"])
    matrices = (a.T, a @ a, a + a.T, a * 2, a.softmax(), dgl.sparse.from_csr(*a.csr()[:2]))
    return [own.to_dense() for own in matrices], a.sum(0), a @ g.ndata["h"], a.shape, a.nnz


def seeded_layers(dgl):
    """One seed gives the same weights."""
    g = dgl.add_self_loop(simple(dgl))
    layers = [
        dgl.nn.GATConv(3, 2, 2, residual=True),
        dgl.nn.GATv2Conv(3, 2, 2),
        dgl.nn.SAGEConv(3, 2, "pool"),
    ]
    grouped = dgl.nn.GroupRevRes(dgl.nn.GraphConv(3, 3))
    return [own(g, g.ndata["h"]) for own in layers], grouped(g, torch.randn(7, 6))


CASES = {
    "seeded_layers": seeded_layers,
    "networkx": through_networkx,
    "scipy": through_scipy,
    "built_up": built_up,
    "ops": on_ops,
    "sparse": on_sparse,
    "csr": lambda dgl: [dgl.graph((f, simple(dgl).adj_tensors(f))) for f in ("csr", "csc", "coo")],
    "create_block": lambda dgl: dgl.create_block({("a", "x", "b"): ([0], [2])}),
    "merge": lambda dgl: dgl.merge([simple(dgl), dgl.add_nodes(simple(dgl), 2)]),
    "topk": lambda dgl: [dgl.topk_nodes(simple(dgl), "h", 3, sortby=by) for by in (None, 1)],
    "knn": lambda dgl: [dgl.knn_graph(x, 3) for x in (points(8), points(8).view(2, 4, 3))],
    "knn_others": lambda dgl: dgl.knn_graph(points(8), 2, dist="cosine", exclude_self=True).edges(),
    "radius": lambda dgl: dgl.radius_graph(points(8), 1.5, get_distances=True),
    "khop": lambda dgl: (unordered(dgl.khop_graph(simple(dgl), 2)), dgl.khop_adj(simple(dgl), 2)),
    "metapath": lambda dgl: dgl.metapath_reachable_graph(typed(dgl), ["x", "y"]),
    "product": lambda dgl: unordered(dgl.adj_product_graph(simple(dgl), simple(dgl), "w")),
    "sum": lambda dgl: unordered(dgl.adj_sum_graph([simple(dgl), simple(dgl)], "w")),
    "lambda": lambda dgl: torch.tensor(
        dgl.laplacian_lambda_max(dgl.to_bidirected(simple(dgl)))
    ).float(),
    "select_topk": lambda dgl: unordered(dgl.sampling.select_topk(simple(dgl), 2, "w")),
    "all_neighbours": lambda dgl: unordered(
        dgl.sampling.sample_neighbors(typed(dgl), {"a": [2, 0]}, -1)
    ),
    "reorder": lambda dgl: [
        unordered(dgl.reorder_graph(simple(dgl), own, "dst")) for own in (None, "rcmk")
    ],
    "norm": lambda dgl: (dgl.norm_by_dst(simple(dgl)), dgl.to_double(simple(dgl))),
    "walk_pe": lambda dgl: dgl.random_walk_pe(simple(dgl), 3, "w"),
    "AddSelfLoop": lambda dgl: dgl.AddSelfLoop(new_etypes=True)(typed(dgl)),
    "AddReverse": lambda dgl: [
        dgl.AddReverse(x)(g) for x in (0, 1) for g in (typed(dgl), simple(dgl))
    ],
    "AddMetaPaths": lambda dgl: dgl.AddMetaPaths({"m": [("a", "x", "b"), ("b", "y", "a")]})(
        typed(dgl)
    ),
    "Compose": lambda dgl: dgl.Compose([dgl.ToSimple(), dgl.GCNNorm(), dgl.LineGraph()])(
        simple(dgl)
    ),
    "RowFeatNormalizer": lambda dgl: dgl.RowFeatNormalizer(True, ["h"])(simple(dgl)),
    "split": lambda dgl: [list(own) for own in dgl.data.split_dataset(range(23), None, True, 3)],
}


@pytest.fixture
def dgl():
    import dgl
    import dgl.sparse

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield dgl


@pytest.mark.parametrize("name", CASES)
def test_a_result_is_dgls(name, dgl):
    assert_same(plain(CASES[name](ours)), plain(CASES[name](dgl)), name)


def test_each_reads_the_others_files(dgl, tmp_path):
    assert_same(plain(saved(ours, tmp_path)), plain(saved(dgl, tmp_path)), "files")


def test_the_arguments_are_dgls(dgl):
    def named(function):
        listed = inspect.signature(function).parameters.values()
        if any(own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in listed):
            return None
        simple_types = (bool, int, float, str, type(None))
        return [(p.name, p.default if isinstance(p.default, simple_types) else ...) for p in listed]

    compared, different = 0, []
    spaces = [(ours._api, dgl), (ours.DGLGraph, dgl.DGLGraph)]
    spaces += [(getattr(ours, own), getattr(dgl, own)) for own in ("nn", "sampling", "dataloading")]
    for mine, theirs in spaces:
        for name in dir(mine):
            pair = [getattr(own, name, None) for own in (mine, theirs)]
            if name[0] == "_" or not all(map(callable, pair)) or name == "DGLError":
                continue
            for both in (pair, [getattr(own, "forward", None) for own in pair]):
                if all(both) and all(found := list(map(named, both))):
                    compared += 1
                    different += [(name, *found)] * (found[0] != found[1])
    # DGL's defaults there are no functions, and fail.
    assert compared > 250 and {own[0] for own in different} == {"prop_edges", "prop_nodes"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder from this machine, in place of DGL's host."""
    (folder := tmp_path / "served").mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as own:
        threading.Thread(target=own.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("DGL_REPO", f"http://127.0.0.1:{own.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        own.shutdown()


@pytest.mark.shared
def test_cora_is_downloaded_to_where_dgl_finds_it(dgl, server, tmp_path):
    (server / "dataset").mkdir()
    with zipfile.ZipFile(server / "dataset/cora_v2.zip", "w") as packed:
        for path in (SHARED / "datasets/planetoid").glob("ind.cora.*"):
            packed.write(path, path.name.replace("cora", "cora_v2"))
    mine = ours.data.CoraGraphDataset(str(tmp_path))
    (server / "dataset/cora_v2.zip").unlink()
    theirs = dgl.data.CoraGraphDataset(str(tmp_path))
    assert_same(plain(mine[0]), plain(theirs[0]), "cora")
    assert (mine.num_classes, len(mine), mine.raw_path) == (7, 1, theirs.raw_path)


def test_a_failed_download_leaves_nothing(server, tmp_path):
    (server / "file").write_text("text")
    for name, digest, cause in (("absent", None, "404"), ("file", "0" * 40, "SHA-1")):
        with pytest.raises(RuntimeError, match=cause):
            ours.data.download(ours.data._get_dgl_url(name), tmp_path / "to/x", sha1_hash=digest)
    assert list((tmp_path / "to").iterdir()) == []


def test_an_archive_stays_within_its_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as packed:
        packed.addfile(tarfile.TarInfo("../outside"), io.BytesIO())
    with pytest.raises(ours.DGLError, match="outside"):
        ours.data.extract_archive(tmp_path / "a.tar", tmp_path / "to")
    assert not (tmp_path / "outside").exists()


def test_a_csv_folder_is_read_as_dgl_reads_it(dgl, tmp_path):
    for path in (
        Path(__file__).parents[2] / "tests/conformance/cases/files/csv_multi_graph"
    ).iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    found = [own.data.CSVDataset(str(tmp_path))[1] for own in (ours, dgl)]
    assert_same(*map(plain, found), "csv")


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "stack"])
def test_a_named_aggregator_of_relations_is_dgls(dgl, name):
    mine, theirs = ours.nn.get_aggregate_fn(name), dgl.nn.pytorch.hetero.get_aggregate_fn(name)
    parts = list(points(4).split(2))
    torch.testing.assert_close(mine(parts, "a"), theirs(parts, "a"))
    assert mine([], "a") is theirs([], "a") is None
