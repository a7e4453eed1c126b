"""Downloads, archives, masks and splits."""

import gzip
import hashlib
import os
import pickle
import shutil
import ssl
import tarfile
import urllib.error
import urllib.request
import warnings
import zipfile
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._bridge import CPU, context
from ..._files import _on_host
from .._errors import DGLError
from .._libraries import load_graphs


def _get_dgl_url(file_url: str) -> str:
    return os.environ.get("DGL_REPO", "https://data.dgl.ai/").rstrip("/") + "/" + file_url


def makedirs(path: Any) -> None:
    """Makes a folder and those above it, unless it exists."""
    os.makedirs(os.path.expanduser(path), exist_ok=True)


def get_download_dir() -> str:
    """`DGL_DOWNLOAD_DIR`, or else `~/.dgl`."""
    folder = os.environ.get("DGL_DOWNLOAD_DIR", os.path.expanduser(os.path.join("~", ".dgl")))
    makedirs(folder)
    return folder


def check_sha1(filename: Any, sha1_hash: str) -> bool:
    """Whether the file has that SHA-1."""
    digest = hashlib.sha1()
    with open(filename, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest() == sha1_hash


def download(
    url: str,
    path: Any = None,
    overwrite: bool = True,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
    log: bool = True,
) -> str:
    """Fetches `url` to a file or into a folder, and gives the path. It appears only whole."""
    name = url.rpartition("/")[2]
    target = name if path is None else os.path.expanduser(path)
    target = os.path.join(target, name) if os.path.isdir(target) else target
    if (
        not overwrite
        and os.path.exists(target)
        and (not sha1_hash or check_sha1(target, sha1_hash))
    ):
        return target
    makedirs(os.path.dirname(os.path.abspath(target)))
    context = None if verify_ssl else ssl._create_unverified_context()
    partial, problem = f"{target}.{os.getpid()}.part", ""
    for _ in range(max(retries, 1)):
        if log:
            print(f"Downloading {target} from {url}...")
        try:
            with urllib.request.urlopen(url, timeout=60, context=context) as reply:
                with open(partial, "wb") as file:
                    shutil.copyfileobj(reply, file)
                if getattr(reply, "length", None):
                    raise OSError(f"the last {reply.length} bytes did not come")
            if sha1_hash and not check_sha1(partial, sha1_hash):
                raise OSError(f"its SHA-1 is not {sha1_hash}")
            os.replace(partial, target)
            return target
        except OSError as error:
            problem = str(error)
            if os.path.exists(partial):
                os.remove(partial)
            if isinstance(error, urllib.error.HTTPError) and error.code < 500:
                break
    raise RuntimeError(f"Failed downloading url {url}: {problem}")


def extract_archive(file: Any, target_dir: Any, overwrite: bool = True) -> None:
    """Unpacks a tar, gzip or zip file. It refuses members that would land outside the folder."""
    file = os.fspath(file)
    if os.path.exists(target_dir) and not overwrite:
        return
    if file.endswith((".tar.gz", ".tar", ".tgz")):
        with tarfile.open(file) as archive:
            root = os.path.realpath(target_dir)
            for own in archive:
                place = os.path.realpath(os.path.join(root, own.name))
                if os.path.commonpath([root, place]) != root or not (own.isfile() or own.isdir()):
                    raise DGLError(f"{file} holds {own.name}, which is no file within the folder.")
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(root)
    elif file.endswith(".gz"):
        makedirs(target_dir)
        target = os.path.join(target_dir, os.path.basename(file)[:-3])
        with gzip.open(file) as packed, open(target, "wb") as plain:
            shutil.copyfileobj(packed, plain)
    elif file.endswith(".zip"):
        with zipfile.ZipFile(file) as zipped:
            zipped.extractall(target_dir)
    else:
        raise DGLError(f"Unrecognized file type: {file}")


def save_info(path: Any, info: Any) -> None:
    """Pickles `info`."""
    with open(path, "wb") as file:
        pickle.dump(info, file)


def load_info(path: Any) -> Any:
    """Reads what `save_info` wrote. As any pickle, the file must be trusted."""
    with open(path, "rb") as file:
        return pickle.load(file)


def load_labels(filename: Any) -> dict[str, Tensor]:
    """The labels of a file of graphs."""
    return load_graphs(filename)[1]


def load_tensors(filename: Any, return_dgl_ndarray: bool = False) -> dict[str, Tensor]:
    """The tensors of a file that DGL's `save_tensors` wrote."""
    return _native.load_tensors(context(CPU), filename)


def save_tensors(filename: Any, tensor_dict: dict[str, Tensor]) -> bool:
    """Writes a file that DGL's `load_tensors` reads too."""
    tensors = {name: x.detach() for name, x in _on_host(tensor_dict).items()}
    for note in _native.save_tensors(filename, tensors):
        warnings.warn(note, stacklevel=2)
    return True


def idx2mask(idx: Any, len: int) -> Any:
    """A NumPy vector of zeros, with ones at `idx`."""
    import numpy

    mask = numpy.zeros(len)
    mask[idx] = 1
    return mask


def generate_mask_tensor(mask: Any) -> Tensor:
    """A boolean tensor from a NumPy vector."""
    return torch.tensor(mask, dtype=torch.bool)


class Subset:
    """Some items of a data set."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, item: int) -> Any:
        return self.dataset[self.indices[item]]

    def __len__(self) -> int:
        return len(self.indices)


def split_dataset(
    dataset: Any, frac_list: Any = None, shuffle: bool = False, random_state: Any = None
) -> list[Subset]:
    """Subsets with those shares, by default 80%, 10% and 10%. The last gets what is left."""
    import numpy

    shares, count = [0.8, 0.1, 0.1] if frac_list is None else frac_list, len(dataset)
    if not numpy.isclose(sum(shares), 1):
        raise DGLError(f"Expect frac_list to sum to 1, got {sum(shares):.4f}")
    ids = (
        numpy.random.RandomState(random_state).permutation(count)
        if shuffle
        else numpy.arange(count)
    )
    cuts = list(accumulate(int(count * own) for own in shares[:-1]))
    return [Subset(dataset, own) for own in numpy.split(ids, cuts)]
