"""Data sets. They keep their files where DGL does, so what DGL has downloaded is found."""

import glob
import hashlib
import os
import traceback
from typing import Any

from torch import Tensor

from .._errors import DGLError, unsupported
from .._graph import DGLGraph
from .._libraries import load_graphs
from ._utils import _get_dgl_url, download, extract_archive, get_download_dir, makedirs


def _digest(text: str) -> str:
    return hashlib.sha1(text.encode()).hexdigest()[:8]


class DGLDataset:
    """Calls `load` if `has_cache`, and otherwise `download`, `process` and `save`."""

    def __init__(
        self,
        name: str,
        url: str | None = None,
        raw_dir: Any = None,
        save_dir: Any = None,
        hash_key: Any = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Any = None,
    ) -> None:
        self._name, self._url, self._force_reload, self._verbose = name, url, force_reload, verbose
        self._hash_key, self._transform = hash_key, transform
        self._hash = self._get_hash()
        self._raw_dir = get_download_dir() if raw_dir is None else raw_dir
        self._save_dir = self._raw_dir if save_dir is None else save_dir
        self._load()

    name = property(lambda self: self._name)
    url = property(lambda self: self._url)
    raw_dir = property(lambda self: self._raw_dir)
    save_dir = property(lambda self: self._save_dir)
    verbose = property(lambda self: self._verbose)
    hash = property(lambda self: self._hash)

    @property
    def raw_path(self) -> str:
        return os.path.join(self.raw_dir, self.name + self._get_hash_url_suffix())

    @property
    def save_path(self) -> str:
        return os.path.join(self.save_dir, self.name + self._get_hash_url_suffix())

    def _get_hash(self) -> str:
        return _digest(str(self._hash_key))

    def _get_hash_url_suffix(self) -> str:
        return "" if self._url is None else "_" + _digest(self._url)

    def download(self) -> None:
        """Puts the raw files into `raw_dir`."""

    def process(self) -> None:
        """Makes the graphs from the raw files."""

    def save(self) -> None:
        """Writes what `load` reads."""

    def load(self) -> None:
        """Reads what `save` wrote."""

    def has_cache(self) -> bool:
        return False

    def _download(self) -> None:
        if not os.path.exists(self.raw_path):
            makedirs(self.raw_dir)
            self.download()

    def _load(self) -> None:
        if not self._force_reload and self.has_cache():
            try:
                self.load()
                return
            except Exception:  # noqa: BLE001
                if self.verbose:
                    print(f"{traceback.format_exc()}Loading from cache failed, re-processing.")
        self._download()
        self.process()
        self.save()

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f'Dataset("{self.name}", num_graphs={len(self)}, save_path={self.save_path})'


class DGLBuiltinDataset(DGLDataset):
    """Its raw files are one zip file at `url`."""

    def __init__(
        self,
        name: str,
        url: str | None,
        raw_dir: Any = None,
        hash_key: Any = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Any = None,
    ) -> None:
        super().__init__(name, url, raw_dir, None, hash_key, force_reload, verbose, transform)

    def download(self) -> None:
        if self.url is not None:
            packed = download(self.url, os.path.join(self.raw_dir, self.name + ".zip"))
            extract_archive(packed, self.raw_path)


class CitationGraphDataset(DGLBuiltinDataset):
    """Cora, Citeseer or Pubmed with Planetoid's split, which the engine reads."""

    def __init__(
        self,
        name: str,
        raw_dir: Any = None,
        force_reload: bool = False,
        verbose: bool = True,
        reverse_edge: bool = True,
        transform: Any = None,
        reorder: bool = False,
    ) -> None:
        if not reverse_edge:
            raise unsupported("A citation graph with reverse_edge=False")
        self._reorder, name = reorder, "cora_v2" if name.lower() == "cora" else name.lower()
        url = _get_dgl_url(f"dataset/{name}.zip")
        super().__init__(name, url, raw_dir, (), force_reload, verbose, transform)

    def process(self) -> None:
        found = glob.glob(os.path.join(glob.escape(self.raw_path), "ind.*.graph"))
        if not found:
            raise DGLError(f"{self.raw_path} has no file ind.{self.name}.graph.")
        g: Any = load_graphs(found[0])[0][0]
        for name in ("train_mask", "val_mask", "test_mask"):
            g.ndata[name] = g.ndata[name].bool()
        self._g = g.reorder_graph("rcmk", "dst", store_ids=False) if self._reorder else g
        self.num_classes = self.num_labels = int(g.ndata["label"].max()) + 1

    def __getitem__(self, idx: int) -> DGLGraph:
        g = [self._g][idx]
        return g if self._transform is None else self._transform(g)

    def __len__(self) -> int:
        return 1


class CoraGraphDataset(CitationGraphDataset):
    """2,708 papers in 7 classes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cora", *args, **kwargs)


class CiteseerGraphDataset(CitationGraphDataset):
    """3,327 papers in 6 classes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("citeseer", *args, **kwargs)


class PubmedGraphDataset(CitationGraphDataset):
    """19,717 papers in 3 classes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("pubmed", *args, **kwargs)


class CSVDataset(DGLDataset):
    """A folder with `meta.yaml` and tables of nodes and edges, read anew each time."""

    def __init__(
        self,
        data_path: Any,
        force_reload: bool = False,
        verbose: bool = True,
        ndata_parser: Any = None,
        edata_parser: Any = None,
        gdata_parser: Any = None,
        transform: Any = None,
    ) -> None:
        if any(own is not None for own in (ndata_parser, edata_parser, gdata_parser)):
            raise unsupported("A CSVDataset with a parser of its own")
        name = os.path.basename(os.path.normpath(data_path))
        super().__init__(name, None, data_path, None, (), force_reload, verbose, transform)

    def _download(self) -> None:
        pass

    def process(self) -> None:
        self.graphs, self.data = load_graphs(self.raw_dir)

    def __getitem__(self, idx: int) -> Any:
        g = self.graphs[idx] if self._transform is None else self._transform(self.graphs[idx])
        labels: dict[str, Tensor] = {name: rows[idx] for name, rows in self.data.items()}
        return g if not labels else (g, labels.popitem()[1] if len(labels) == 1 else labels)

    def __len__(self) -> int:
        return len(self.graphs)
