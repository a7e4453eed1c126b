"""Writes seeds/: a small valid input of each format that the conformance cases do not cover.

The fuzzers start from them, and the tests in tests/io assert their content and mutate them.
Needs `torch_geometric` and `pyarrow` beside the packages of .ci/requirements.txt.
"""

import argparse
import io
import pickle
import re
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet
import scipy.sparse
import torch
from torch_geometric.data import Data, InMemoryDataset

SEEDS = Path(__file__).with_name("seeds")


def npy(values: object, dtype: str, *, fortran: bool = False) -> bytes:
    out = io.BytesIO()
    np.save(out, np.array(values, dtype=dtype, order="F" if fortran else "C"))
    return out.getvalue()


def without_checksums(archive: bytes) -> bytes:
    """Zeroes the checksums in a zip directory, so that a changed member is still parsed."""
    return re.sub(rb"(PK\x01\x02.{12}).{4}", rb"\1" + bytes(4), archive, flags=re.DOTALL)


def checkpoint(*, zipped: bool) -> bytes:
    base = torch.arange(12, dtype=torch.float32).reshape(3, 4)
    model = OrderedDict(turned=base.T, part=base[1:, 1:3], steps=torch.tensor(7))
    content = {"model": model, "epoch": 3, "masks": [torch.tensor([True, False])]}
    out = io.BytesIO()
    torch.save(content, out, _use_new_zipfile_serialization=zipped)
    return without_checksums(out.getvalue())


def saved(content: object) -> bytes:
    out = io.BytesIO()
    torch.save(content, out)
    return without_checksums(out.getvalue())


def other_libraries() -> dict[str, bytes]:
    """Files of PyG, SciPy and Arrow, and a checkpoint with settings beside its weight."""
    ring = Data(
        x=torch.tensor([[1.0], [2], [3]]),
        edge_index=torch.tensor([[0, 1, 2], [1, 2, 0]]),
        edge_attr=torch.tensor([4.0, 5, 6]),
        y=torch.tensor([1]),
    )
    pair = Data(ring.x[:2], torch.tensor([[1], [0]]), ring.edge_attr[:1], torch.tensor([0]))
    settings = [argparse.Namespace(rate=0.1), torch.device("cpu"), Path("run"), {1}, Counter("aa")]
    files = {
        "data.pt": saved(ring),
        "list.pt": saved([ring, pair]),
        "collated.pt": saved(InMemoryDataset.collate([ring, pair])),
        "settings.pt": saved(
            {"w": ring.y, "all": [*settings, torch.float16], "tags": ["a"] * 2000}
        ),
    }
    matrix = scipy.sparse.csr_matrix(np.array([[0, 2, 0], [0, 0, 3], [0, 0, 0]], dtype=np.float32))
    for form in ("csc", "coo"):
        scipy.sparse.save_npz(out := io.BytesIO(), matrix.asformat(form), compressed=False)
        files[f"{form}.npz"] = without_checksums(out.getvalue())
    parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
    arrays = {f"{kind}_{part}": parts[part] for kind in ("adj", "attr") for part in parts}
    np.savez(out := io.BytesIO(), labels=[0, 1, 0], **arrays)
    files["attributed.npz"] = without_checksums(out.getvalue())
    columns = {"to": ["b", 'a,"'], "from": ["#c", "b"], "w": [0.5, None], "v": [[1, 2], [3, 4]]}
    pyarrow.parquet.write_table(pyarrow.table(columns), out := io.BytesIO(), store_schema=False)
    return files | {"edges.parquet": out.getvalue()}


def npz() -> bytes:
    out = io.BytesIO()
    np.savez(
        out,
        edge_index=np.array([[0, 1, 2], [1, 2, 0]], dtype=np.int32),
        x=np.asfortranarray(np.arange(8, dtype=">f4").reshape(4, 2)),
        y=np.array([0, 1, 1, 0]),
        edge_weight=np.array([0.5, 1.5, 2.5]),
        title=np.array("words"),
    )
    return without_checksums(out.getvalue())


def planetoid() -> dict[str, bytes | str]:
    one_hot = np.eye(2, dtype=np.int32)
    parts = {
        "y": one_hot[[1]],
        "ally": one_hot[[1, 0]],
        "ty": one_hot[[1, 0]],
        "allx": scipy.sparse.csr_matrix(np.array([[1, 1], [0, 1]], dtype=np.float32)),
        "tx": scipy.sparse.csr_matrix(np.array([[1, 3], [1, 0]], dtype=np.float32)),
        "graph": defaultdict(list, {0: [4, 1], 1: [0], 2: [2], 3: [], 4: []}),
    }
    files: dict[str, bytes | str] = {"ind.toy.test.index": "4\n2\n"}
    for name, part in parts.items():
        files[f"ind.toy.{name}"] = pickle.dumps(part, protocol=4 if name == "tx" else 2)
    return files


GRAPHBOLT = """\
dataset_name: toy
graph:
  nodes: [{type: user, num: 3}, {type: item, num: 2}]
  edges:
  - {type: "user:buys:item", format: csv, path: buys.csv}
  - {type: "user:knows:user", format: numpy, path: knows.npy}
feature_data:
- {domain: node, type: item, name: feat, format: numpy, path: feat.npy, in_memory: false}
tasks:
- train_set:
  - type: user
    data:
    - {name: seeds, format: numpy, path: seeds.npy}
    - {name: labels, format: numpy, path: labels.npy}
"""

FOLDERS: dict[str, dict[str, bytes | str]] = {
    "csv": {
        "meta.yaml": "dataset_name: toy\nnode_data:\n- file_name: nodes.csv\n  ntype: word\n"
        "edge_data:\n- file_name: edges.csv\n  etype: [word, next, word]\n"
        "graph_data:\n  file_name: graphs.csv\n",
        "nodes.csv": 'graph_id,node_id,feat,train_mask\n7,b,"1.5, 2",True\n7,a,"3, 4",False\n'
        '2,c,"5, 6",True\n',
        "edges.csv": "graph_id,src_id,dst_id,weight\n2,c,c,0.5\n7,b,a,1.5\n",
        "graphs.csv": "graph_id,label\n7,1\n2,0\n",
    },
    "tables": {
        "graphs.csv": "graph,gap\na,1.5\nb,\n",
        "nodes.csv": 'graph,id,kind,seen,vec\na,0,x,2024-01-31,"[1, 2]"\na,1,,1.2.2024,\nb,0,y,,\n',
        "edges.csv": "graph;from;to;amount;at\na;0;1;1,5;2024-01-31T12:00Z\nb;0;0;2;\n",
    },
    "tu": {
        "T_A.txt": "2, 1\n1, 2\n3, 4\n",
        "T_graph_indicator.txt": "1\n1\n2\n2\n2\n",
        "T_graph_labels.txt": "1\n-1\n",
        "T_node_labels.txt": "3\n4\n3\n5\n4\n",
        "T_edge_attributes.txt": "0.5, 1\n1.5, 2\n2.5, 3\n",
    },
    "ogb": {
        "raw/edge.csv": "0,1\n1,0\n2,1\n",
        "raw/num-node-list.csv": "2\n3\n",
        "raw/num-edge-list.csv": "1\n2\n",
        "raw/node-feat.csv": "1,2\n3,4\n5,6\n7,8\n9,10\n",
        "raw/edge-feat.csv": "0.5\n1.5\n2.5\n",
        "raw/graph-label.csv": ",\n1,0\n",
        "split/scaffold/train.csv": "1\n",
    },
    "ogb_hetero": {
        "raw/num-node-dict.csv": "paper,author\n2,3\n",
        "raw/triplet-type-list.csv": "author,writes,paper\n",
        "raw/relations/author___writes___paper/edge.csv": "2,0\n0,1\n",
        "raw/relations/author___writes___paper/num-edge-list.csv": "2\n",
        "raw/node-feat/paper/node_year.csv": "2019\n2020\n",
        "raw/node-label/paper/node-label.csv": "4\n1\n",
        "split/time/paper/valid.csv": "0\n",
    },
    "graphbolt": {
        "metadata.yaml": GRAPHBOLT,
        "buys.csv": "2,0\n0,1\n",
        "knows.npy": npy([[0, 1, 1], [1, 2, 0]], "i4"),
        "feat.npy": npy([[1, 2], [3, 4]], "f4"),
        "seeds.npy": npy([2, 0], "i8"),
        "labels.npy": npy([5, 6], "i8"),
    },
    "planetoid": planetoid(),
}


def encoded(content: bytes | str) -> bytes:
    return content.encode() if isinstance(content, str) else content


def main() -> None:
    files: dict[str, bytes | str] = {
        "binary/checkpoint.pt": checkpoint(zipped=True),
        "binary/old_checkpoint.pt": checkpoint(zipped=False),
        "binary/graph.npz": npz(),
        "binary/edges.npy": npy([[0, 1], [1, 2], [4, 0]], "i2", fortran=True),
        "edge_list/header.csv": 'src,dst,weight,feat,val_mask\n0,1,0.5,"[[1], [2]]",True\n'
        '1,7,,"[[3], [4]]",False\n',
        "edge_list/spaces.txt": "# FromNodeId ToNodeId\n0 1\n1  2 # last but one\n2\t0\n",
        "edge_list/names.tsv": 'Trade\nfrom\tto\tyear\nLima\t"San ""J"""\t2001\nOslo\tLima\t2002\n',
        "edge_list/triples.txt": "a\tknows\tb\nb\tlikes\tc\nc\tknows\ta\n",
        "edge_list/counted.txt": "3 4\n0 1\n1 2\n2 0\n0 2\n",
        "edge_list/matrix.csv": ",a,b,c\na,0,1,0\nb,0,0,2\nc,1,0,0\n",
        "edge_list/metis.graph": "3 2 011\n7 2 5\n8 1 5 3 6\n9 2 6\n",
        "edge_list/market.mtx": "%%MatrixMarket matrix coordinate real symmetric\n3 3 1\n2 1 .5\n",
        "edge_list/small.graphml": '<graphml><key id="k"><default>1</default></key><graph><node '
        'id="a"><data key="k">2</data></node><edge source="a" target="a"/></graph></graphml>',
    }
    files |= {f"binary/{name}": content for name, content in other_libraries().items()}
    for name, folder in FOLDERS.items():
        members = (f"{path}\n".encode() + encoded(content) for path, content in folder.items())
        files[f"folder/{name}"] = b"\n====".join(members)
    for name, content in files.items():
        (SEEDS / name).parent.mkdir(parents=True, exist_ok=True)
        (SEEDS / name).write_bytes(encoded(content))


if __name__ == "__main__":
    main()
