"""FUSEGRAPH_DEVICE=cuda runs the tests on a GPU, on the default stream and on another."""

import os

import pytest
import torch

DEVICE = os.environ.get("FUSEGRAPH_DEVICE", "cpu")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs only with FUSEGRAPH_DEVICE=cuda")
    config.addinivalue_line("markers", "dgl: needs DGL; leave out with -m 'not dgl'")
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
