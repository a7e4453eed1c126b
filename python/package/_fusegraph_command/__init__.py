"""Starts the `fusegraph` command that the wheel carries, without importing PyTorch."""

import importlib.util
import os
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("fusegraph")


def _cuda_folders() -> list[str]:
    """Where PyTorch's wheels keep NVRTC and cuBLAS, which is off the system's search path."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    names = ("libnvrtc.so*", "libcublas.so*")
    found = {path.parent for root in roots for n in names for path in Path(root).glob(f"*/lib/{n}")}
    return sorted(map(str, found))


def main() -> None:
    if not PROGRAM.is_file():
        sys.exit("error: this build of the package lacks the command; install it with pip")
    folders = [*_cuda_folders(), os.environ.get("LD_LIBRARY_PATH", "")]
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    os.execve(PROGRAM, ["fusegraph", *sys.argv[1:]], environment)
