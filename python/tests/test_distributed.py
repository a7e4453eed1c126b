"""The DistributedDataParallel example, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import DEVICE

from fusegraph._compiling import HAS_OPERATORS

EXAMPLE = Path(__file__).parents[1] / "examples/ddp_gat.py"


def train(path, *launcher, flags=()):
    command = [sys.executable, *launcher, EXAMPLE, "--device", DEVICE, "--save", path, *flags]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(command, check=True, timeout=300, env=os.environ | loopback)
    return torch.load(path, weights_only=True)


# gloo does not shard tensors that are on a GPU.
newer = pytest.mark.skipif(
    not HAS_OPERATORS or DEVICE != "cpu", reason="needs PyTorch 2.8, on a CPU"
)


@pytest.mark.parametrize(
    "flags", ["", *(pytest.param(own, marks=newer) for own in ("--fsdp", "--compile=aot_eager"))]
)
def test_two_ranks_get_the_gradients_of_one_process(flags, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    alone = train(tmp_path / "alone.pt")
    together = train(
        tmp_path / "two.pt",
        *torchrun,
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        flags=flags.split(),
    )
    # Rank 0 saw half of the batch, so its own loss differs. Later steps amplify rounding.
    assert together[0][0] != alone[0][0]
    for (_, got), (_, want) in zip(together[:5], alone[:5], strict=True):
        assert (got - want).norm() < 1e-4 * want.norm()
    assert together[-1][0] < together[0][0] / 4
