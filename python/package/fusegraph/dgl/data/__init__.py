"""`dgl.data`: the base classes of data sets, the citation graphs, and helpers for files."""

from .._libraries import load_graphs, save_graphs
from ._datasets import (
    CitationGraphDataset,
    CiteseerGraphDataset,
    CoraGraphDataset,
    CSVDataset,
    DGLBuiltinDataset,
    DGLDataset,
    PubmedGraphDataset,
)
from ._utils import (
    Subset,
    _get_dgl_url,
    check_sha1,
    download,
    extract_archive,
    generate_mask_tensor,
    get_download_dir,
    idx2mask,
    load_info,
    load_labels,
    load_tensors,
    makedirs,
    save_info,
    split_dataset,
)

__all__ = [
    "CSVDataset",
    "CitationGraphDataset",
    "CiteseerGraphDataset",
    "CoraGraphDataset",
    "DGLBuiltinDataset",
    "DGLDataset",
    "PubmedGraphDataset",
    "Subset",
    "_get_dgl_url",
    "check_sha1",
    "download",
    "extract_archive",
    "generate_mask_tensor",
    "get_download_dir",
    "idx2mask",
    "load_graphs",
    "load_info",
    "load_labels",
    "load_tensors",
    "makedirs",
    "save_graphs",
    "save_info",
    "split_dataset",
]
