"""Real DGL loads what `fusegraph convert` writes, and we read what DGL and the ogb package read.

FUSEGRAPH_BIN names the binary.
"""

import gzip
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import dgl
import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

CASES = Path(__file__).parents[1] / "conformance/cases/files"
GRAPH_FILES = sorted(path for path in CASES.glob("*.bin") if not path.name.startswith("tensors"))
CSV_FOLDERS = sorted(CASES.glob("csv_*"))


def convert(*args):
    command = [os.environ["FUSEGRAPH_BIN"], "convert", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr


def through_bin(source, tmp_path):
    convert(source, tmp_path / "out.bin")
    return dgl.load_graphs(str(tmp_path / "out.bin"))


def load_csv(folder):
    dataset = dgl.data.CSVDataset(str(folder), verbose=False)
    return dataset.graphs, dataset.data


def edges(graph, etype=None):
    return torch.stack(graph.formats(["coo", "csr", "csc"]).edges(etype=etype)).long()


def assert_tensors(got, want, bools_as_bytes=False):
    assert sorted(got) == sorted(want)
    for name, value in want.items():
        value = torch.as_tensor(value)
        if bools_as_bytes and value.dtype == torch.bool:
            value = value.to(torch.uint8)
        torch.testing.assert_close(got[name], value, rtol=0, atol=0, equal_nan=True)


def assert_same(got, want, bools_as_bytes=False):
    assert_tensors(got[1], want[1], bools_as_bytes)
    for ours, theirs in zip(got[0], want[0], strict=True):
        assert (ours.ntypes, ours.canonical_etypes) == (theirs.ntypes, theirs.canonical_etypes)
        for ntype in theirs.ntypes:
            assert ours.num_nodes(ntype) == theirs.num_nodes(ntype)
            assert_tensors(ours.nodes[ntype].data, theirs.nodes[ntype].data, bools_as_bytes)
        for etype in theirs.canonical_etypes:
            assert torch.equal(edges(ours, etype), edges(theirs, etype))
            assert_tensors(ours.edges[etype].data, theirs.edges[etype].data, bools_as_bytes)


def write_csv(path, rows, header=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = np.reshape(rows, (len(rows), -1)).tolist()
    lines = [",".join(map(str, row)) + "\n" for row in ([header] if header else []) + rows]
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as out:
        out.writelines(lines)


def mask(rows, ids):
    return np.isin(np.arange(rows), ids)


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return np.random.default_rng(0)


@pytest.fixture
def ogb(monkeypatch):
    # Without this module, the package does not ask the network for its newest version.
    monkeypatch.setitem(sys.modules, "outdated", types.ModuleType("outdated"))
    import ogb.graphproppred.dataset
    import ogb.nodeproppred.dataset

    def never_download(url):
        raise AssertionError(f"the folder is incomplete, so {url} was wanted")

    for module in (ogb.graphproppred.dataset, ogb.nodeproppred.dataset):
        monkeypatch.setattr(module, "decide_download", never_download)
    return ogb


@pytest.mark.parametrize("path", GRAPH_FILES, ids=lambda path: path.name)
def test_bin_is_written_as_it_was_read(path, tmp_path):
    assert_same(through_bin(path, tmp_path), dgl.load_graphs(str(path)))


def test_gzipped_bin_has_an_index_and_runs_messages(tmp_path):
    source, plain = CASES / "several_with_labels.bin", tmp_path / "out.bin"
    convert(source, tmp_path / "out.bin.gz")
    plain.write_bytes(gzip.decompress((tmp_path / "out.bin.gz").read_bytes()))
    got = dgl.load_graphs(str(plain), [2, 0])
    assert_same(got, dgl.load_graphs(str(source), [2, 0]))
    assert_tensors(dgl.data.utils.load_labels(str(plain)), got[1])
    graph = got[0][0][got[0][0].canonical_etypes[0]]
    sums = dgl.ops.copy_u_sum(graph, torch.ones(graph.num_src_nodes()))
    assert torch.equal(sums.long(), graph.in_degrees().long())


@pytest.mark.parametrize("folder", CSV_FOLDERS, ids=lambda path: path.name)
def test_csv_converts_to_both_formats(folder, tmp_path):
    want = load_csv(shutil.copytree(folder, tmp_path / "original"))
    assert_same(through_bin(folder, tmp_path), want, bools_as_bytes=True)
    convert(folder, tmp_path / "copy", "--to", "csv")
    assert_same(load_csv(tmp_path / "copy"), want)


def test_bin_converts_to_csv(rng, tmp_path):
    graphs = []
    for size in (12, 3, 30):
        ends = {name: tuple(rng.integers(size, size=(2, 9))) for name in ("no", "1")}
        relations = {("on", name, "item"): pair for name, pair in ends.items()}
        graph = dgl.heterograph(relations, {"on": size, "item": size + 1})
        graph.nodes["on"].data.update(
            feat=torch.randn(size, 2, 3) * 1e-20,
            narrow=torch.full((size, 1), -torch.inf),
            whole=torch.ones(size),
            node_id=torch.randint(-(2**62), 2**62, (size,)),
            train_mask=torch.rand(size) < 0.5,
        )
        graph.edges["no"].data["weight"] = torch.tensor([torch.nan, torch.inf, *torch.randn(7)])
        graphs.append(graph)
    labels = {"labels": torch.tensor([[1], [0], [2]])}
    dgl.save_graphs(str(tmp_path / "in.bin"), graphs, labels)
    assert convert(tmp_path / "in.bin", tmp_path / "out", "--to", "csv") == ""
    assert_same(load_csv(tmp_path / "out"), (graphs, labels))


def test_escaped_ids_keep_their_order(tmp_path):
    (tmp_path / "in.csv").write_text("src,dst\n=b,NA\n+a,12\nz,=b\n")
    convert(tmp_path / "in.csv", tmp_path / "out", "--to", "csv")
    assert_same(load_csv(tmp_path / "out"), through_bin(tmp_path / "in.csv", tmp_path))


@pytest.mark.parametrize("zipped", [True, False])
def test_state_dict_converts_to_safetensors(rng, zipped, tmp_path):
    layers = [dgl.nn.GATConv(5, 4, 3), torch.nn.BatchNorm1d(4).half(), torch.nn.Linear(2, 2)]
    state = torch.nn.ModuleList(layers).state_dict(keep_vars=True)
    state["brain"] = torch.randn(3, 4).bfloat16().T
    torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=zipped)
    convert(tmp_path / "model.pt", tmp_path / "model.safetensors")
    assert_tensors(load_file(tmp_path / "model.safetensors"), state)


def write_ogb(root, files):
    for name, rows in files.items():
        write_csv(root / f"{name}.csv.gz", rows)
    (root / "processed").mkdir()
    for version in (1, 2):
        (root / f"RELEASE_v{version}.txt").touch()


def split_masks(split, rows):
    names = {"train": "train_mask", "valid": "val_mask", "test": "test_mask"}
    return {names[part]: mask(rows, ids) for part, ids in split.items()}


@pytest.mark.parametrize("name", ["ogbn-arxiv", "ogbn-products", "ogbn-papers100M"])
def test_ogb_nodes(ogb, rng, name, tmp_path):
    root = tmp_path / name.replace("-", "_")
    split = "sales_ranking" if name == "ogbn-products" else "time"
    pairs, feat = rng.integers(9, size=(20, 2)), rng.normal(size=(9, 4)).astype(np.float32)
    label = rng.integers(3, size=(9, 1))
    files = {f"split/{split}/{part}": [at, at + 3] for at, part in enumerate(["train", "valid"])}
    files[f"split/{split}/test"] = [8, 7]
    if name == "ogbn-papers100M":
        (root / "raw").mkdir(parents=True)
        counts = {"num_nodes_list": [9], "num_edges_list": [20]}
        np.savez_compressed(root / "raw/data.npz", edge_index=pairs.T, node_feat=feat, **counts)
        np.savez(root / "raw/node-label.npz", node_label=label)
    else:
        files |= {"raw/edge": pairs, "raw/num-node-list": [9], "raw/num-edge-list": [20]}
        files |= {"raw/node-feat": feat, "raw/node-label": label}
    if name == "ogbn-arxiv":
        files["raw/node_year"] = rng.integers(2000, 2020, size=9)
    write_ogb(root, files)

    (graph,), _ = through_bin(root, tmp_path)
    dataset = ogb.nodeproppred.dataset.NodePropPredDataset(name, str(tmp_path))
    want, labels = dataset[0]
    assert edges(graph).tolist() == want["edge_index"].tolist()
    fields = {key[5:]: value for key, value in want.items() if key.startswith("node_")}
    fields |= {"label": labels[:, 0]} | split_masks(dataset.get_idx_split(), 9)
    assert_tensors(graph.ndata, fields, bools_as_bytes=True)


def test_ogb_graphs(ogb, rng, tmp_path):
    files = {
        "raw/edge": rng.integers(3, size=(7, 2)),
        "raw/num-node-list": [3, 5, 4],
        "raw/num-edge-list": [3, 0, 4],
        "raw/node-feat": rng.integers(9, size=(12, 9)),
        "raw/edge-feat": rng.integers(9, size=(7, 3)),
        "raw/graph-label": [1, 0, 1],
    }
    files |= {f"split/scaffold/{part}": [at] for at, part in enumerate(["valid", "test", "train"])}
    write_ogb(tmp_path / "ogbg_molhiv", files)
    graphs, labels = through_bin(tmp_path / "ogbg_molhiv", tmp_path)
    dataset = ogb.graphproppred.dataset.GraphPropPredDataset("ogbg-molhiv", str(tmp_path))
    want_labels = {"labels": dataset.labels} | split_masks(dataset.get_idx_split(), 3)
    assert_tensors(labels, want_labels, bools_as_bytes=True)
    for graph, want in zip(graphs, dataset.graphs, strict=True):
        assert edges(graph).tolist() == want["edge_index"].tolist()
        assert_tensors(graph.ndata, {"feat": want["node_feat"]})
        assert_tensors(graph.edata, {"feat": want["edge_feat"]})


def test_ogb_heterogeneous(ogb, rng, tmp_path):
    root = tmp_path / "ogbn_mag"
    triplets = [["paper", "cites", "paper"], ["author", "writes", "paper"]]
    files = {
        "raw/triplet-type-list": triplets,
        "raw/node-feat/paper/node-feat": rng.normal(size=(6, 3)),
        "raw/node-feat/paper/node_year": rng.integers(2000, 2020, size=6),
        "raw/node-label/paper/node-label": rng.integers(3, size=6),
    }
    files |= {
        f"split/time/paper/{part}": [at] for at, part in enumerate(["valid", "test", "train"])
    }
    for number, triplet in enumerate(triplets):
        folder = "raw/relations/" + "___".join(triplet)
        files[f"{folder}/edge"] = rng.integers(4, size=(5, 2))
        files |= {f"{folder}/num-edge-list": [5], f"{folder}/edge_reltype": [number] * 5}
    write_ogb(root, files)
    write_csv(root / "raw/num-node-dict.csv.gz", [[6, 4]], ["paper", "author"])
    for name in ("raw/nodetype-has-label", "split/time/nodetype-has-split"):
        write_csv(root / f"{name}.csv.gz", [[True, False]], ["paper", "author"])

    (graph,), _ = through_bin(root, tmp_path)
    dataset = ogb.nodeproppred.dataset.NodePropPredDataset("ogbn-mag", str(tmp_path))
    want, labels = dataset[0]
    assert {name: graph.num_nodes(name) for name in graph.ntypes} == want["num_nodes_dict"]
    assert graph.canonical_etypes == list(want["edge_index_dict"])
    for etype, pairs in want["edge_index_dict"].items():
        assert edges(graph, etype).tolist() == pairs.tolist()
        assert_tensors(graph.edges[etype].data, {"reltype": want["edge_reltype"][etype]})
    split = {part: ids["paper"] for part, ids in dataset.get_idx_split().items()}
    fields = {"feat": want["node_feat_dict"]["paper"], "year": want["node_year"]["paper"]}
    fields |= {"label": labels["paper"][:, 0]} | split_masks(split, 6)
    assert_tensors(graph.nodes["paper"].data, fields, bools_as_bytes=True)


@pytest.mark.parametrize("typed", [False, True])
def test_graphbolt(rng, typed, tmp_path):
    from dgl import graphbolt

    root = tmp_path / "toy"
    root.mkdir()

    def stored(name, array, form="numpy"):
        path = name + (".npy" if form == "numpy" else ".pt")
        if form == "numpy":
            np.save(root / path, array)
        else:
            torch.save(torch.from_numpy(array), root / path)
        return {"name": name, "format": form, "path": path}

    user, buys = ({"type": "user"}, {"type": "user:buys:item"}) if typed else ({}, {})
    write_csv(root / "edges.csv", rng.integers(5, size=(12, 2)))
    nodes, relations = [user | {"num": 7}], [{"format": "csv", "path": "edges.csv"}]
    if typed:
        nodes.append({"type": "item", "num": 5})
        # With pandas 3, DGL fails on typed edges in CSV files.
        relations = [
            buys | stored("buys", rng.integers(5, size=(2, 12))),
            {"type": "user:knows:user"} | stored("knows", rng.integers(7, size=(2, 8))),
        ]
    seeds = [stored("seed_nodes", np.array([4, 1, 6])), stored("labels", np.array([2, 0, 1]))]
    metadata = {
        "dataset_name": "toy",
        "graph": {"nodes": nodes, "edges": relations},
        "feature_data": [
            user | {"domain": "node", "in_memory": False} | stored("feat", rng.normal(size=(7, 3))),
            buys | {"domain": "edge"} | stored("weight", rng.normal(size=(12, 2)), "torch"),
        ],
        "tasks": [{"name": "classes", "train_set": [user | {"data": seeds}]}],
    }
    (root / "metadata.yaml").write_text(yaml.safe_dump(metadata))

    (graph,), _ = through_bin(root, tmp_path)
    dataset = graphbolt.OnDiskDataset(str(root), include_original_edge_id=True).load()
    want = dataset.graph
    assert graph.num_nodes() == want.total_num_nodes
    dst = torch.repeat_interleave(want.csc_indptr.diff().long())
    for etype in graph.canonical_etypes:
        pairs, ids = (
            torch.stack([want.indices.long(), dst]),
            want.edge_attributes[graphbolt.ORIGINAL_EDGE_ID],
        )
        if typed:
            kept = want.type_per_edge == want.edge_type_to_id[":".join(etype)]
            starts = [[want.node_type_offset[want.node_type_to_id[end]]] for end in etype[::2]]
            pairs, ids = pairs[:, kept] - torch.tensor(starts), ids[kept]
        assert torch.equal(edges(graph, etype), pairs[:, ids.argsort()])

    train = dataset.tasks[0].train_set
    items = list(train)
    ids, classes = torch.tensor([item["user"] if typed else item for item in items]).T
    label = torch.full((7,), -1).index_put((ids.long(),), classes.long())
    feat = dataset.feature.read("node", user.get("type"), "feat")
    fields = {"feat": feat, "label": label, "train_mask": mask(7, ids)}
    assert_tensors(graph.nodes[user.get("type", "_N")].data, fields, bools_as_bytes=True)
    weight = dataset.feature.read("edge", buys.get("type"), "weight")
    assert_tensors(graph.edges["buys" if typed else "_E"].data, {"weight": weight})
