"""FUSEGRAPH_DEVICE=cuda runs the tests on a GPU, on the default stream and on another."""

import os

import pytest
import torch

from fusegraph import ops

DEVICE = os.environ.get("FUSEGRAPH_DEVICE", "cpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs only with FUSEGRAPH_DEVICE=cuda")
    config.addinivalue_line("markers", "dgl: needs DGL; leave out with -m 'not dgl'")
    config.addinivalue_line("markers", "pyg: needs PyG; leave out with -m 'not pyg'")
    config.addinivalue_line("markers", "shared: needs the reference data; leave out likewise")
    config.addinivalue_line("filterwarnings", "error:.* is not fused:UserWarning")
    if DEVICE not in ("cpu", "cuda"):
        raise pytest.UsageError(f"FUSEGRAPH_DEVICE must be cpu or cuda, not {DEVICE}")
    if DEVICE == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("FUSEGRAPH_DEVICE=cuda, but PyTorch finds no GPU")


def pytest_runtest_setup(item):
    torch.manual_seed(0)
    if item.get_closest_marker("cuda") and DEVICE != "cuda":
        pytest.skip("needs FUSEGRAPH_DEVICE=cuda")


@pytest.fixture(params=["cpu"] if DEVICE == "cpu" else ["default-stream", "side-stream"])
def device(request):
    if request.param != "side-stream":
        yield torch.device(DEVICE)
        return
    with torch.cuda.stream(torch.cuda.Stream()):
        yield torch.device(DEVICE)
    torch.cuda.synchronize()


@pytest.fixture
def calls(monkeypatch):
    """The names of the operations that have run."""
    found = []

    def counted(name, run):
        return lambda *args, **kwargs: found.append(name) or run(*args, **kwargs)

    for name in "attend attend_each apply_edges edge_softmax update_all update_many".split():
        monkeypatch.setattr(ops, name, counted(name, getattr(ops, name)))
    return found
