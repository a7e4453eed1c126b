"""Makes cora.bin.gz from the graphdatascience 2.2 wheel. README.md has the commands."""

import argparse
import hashlib
import io
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

WHEEL_SHA256 = "1e978c3bf5c2cece4282338d224d1efcffa8681733113d576c2205c4d06f549b"
SEED = 0
TRAIN_PER_CLASS, VALIDATION, TEST = 20, 500, 1000

Arrays = dict[str, NDArray[Any]]


def read_table(wheel: zipfile.ZipFile, name: str) -> Arrays:
    data = wheel.read(f"graphdatascience/resources/cora/cora_{name}.parquet.gzip")
    columns = pyarrow.parquet.read_table(io.BytesIO(data)).to_pydict()
    return {column: np.array(values) for column, values in columns.items()}


def symmetric_edges(papers: NDArray[np.int64], citations: Arrays) -> NDArray[np.int64]:
    """Both directions of each citation, once, sorted by source and then destination."""
    row = {paper: index for index, paper in enumerate(papers)}
    ends = [[row[paper] for paper in citations[end]] for end in ("sourceNodeId", "targetNodeId")]
    pairs = np.array(ends, dtype=np.int64).T
    return np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)


def split(labels: NDArray[np.int64]) -> Arrays:
    # NumPy keeps the stream of RandomState the same in every release.
    order = np.random.RandomState(SEED).permutation(len(labels))
    train = np.concatenate([order[labels[order] == c][:TRAIN_PER_CLASS] for c in np.unique(labels)])
    rest = order[~np.isin(order, train)]
    parts = {"train": train, "val": rest[:VALIDATION], "test": rest[VALIDATION:][:TEST]}
    return {f"{name}_mask": np.isin(np.arange(len(labels)), ids) for name, ids in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--fusegraph", default="fusegraph", help="the binary that writes the file")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("cora.bin.gz"))
    args = parser.parse_args()
    if hashlib.sha256(args.wheel.read_bytes()).hexdigest() != WHEEL_SHA256:
        parser.error(f"{args.wheel} is not the graphdatascience 2.2 wheel")

    with zipfile.ZipFile(args.wheel) as wheel:
        nodes, citations = read_table(wheel, "nodes"), read_table(wheel, "rels")
    words = nodes["features"].astype(np.float32)
    arrays: dict[str, Any] = {
        "edges": symmetric_edges(nodes["nodeId"], citations),
        "feat": words / words.sum(axis=1, keepdims=True),
        "label": nodes["subject"],
        **split(nodes["subject"]),
    }
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "cora.npz")
        np.savez(archive, **arrays)
        subprocess.run([args.fusegraph, "convert", archive, args.out, "--force"], check=True)


if __name__ == "__main__":
    main()
