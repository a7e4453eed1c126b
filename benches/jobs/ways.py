"""Times one job in one of the ways that it is written in Python."""

import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from . import batches, edge_networks, models, sampled
from .common import Step, Unsupported
from .report import Row

JOBS: dict[str, Callable[..., Step]] = {
    "stream": batches.stream,
    "stream:sum": partial(batches.stream, summed=True),
    "stream:small": partial(batches.stream, sentences=20, summed=True),
    "molecules": batches.molecules,
    "full-gat": models.full_gat,
    "pyg-gat": models.pyg_gat,
    "egnn": edge_networks.egnn,
    "schnet": edge_networks.schnet,
    "forces": edge_networks.forces,
    "mesh": edge_networks.mesh,
    "sage": sampled.sage,
}
VARIANTS: dict[str, dict[str, int]] = {str(own): {"width": own} for own in (32, 64, 100, 256, 384)}
VARIANTS["hubs"] = {"hubs": True}
JOBS |= {
    f"{job}:{name}": partial(JOBS[job], **options)
    for job in ("egnn", "schnet", "mesh")
    for name, options in VARIANTS.items()
}
WAYS = (
    "fusegraph",
    "fusegraph-compiled",
    "fusegraph-dgl",
    "accelerate",
    "dgl",
    "pyg",
    "pyg-compiled",
    "padded",
    "padded-compiled",
    "torch",
)
# Each way of these draws its own samples, so their results differ.
SAMPLED = ("sage",)


def run(job: str, way: str, precision: str, device: str, seconds: float, seed: int) -> list[Row]:
    """One row, or none if the job is not written in that way."""
    row = Row(job, precision, way)
    torch.manual_seed(seed)
    torch.compiler.reset()
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.set_default_dtype(torch.float64 if precision == "f64" else torch.float32)
    try:
        if way.endswith("dgl") and not job.startswith("stream"):
            raise Unsupported
        _measure(row, device, seconds)
    except Unsupported:
        return []
    except (RuntimeError, ImportError, TypeError, ValueError) as error:
        row.error = (str(error).strip() or repr(error)).splitlines()[0][:120]
    finally:
        # What this way still holds would count in the next one's peak.
        gc.collect()
        if device == "cuda":
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
    return [row]


def _resident_bytes(field: str) -> int:
    """`VmRSS` is what Linux keeps in memory for this process now, and `VmHWM` its peak."""
    ctypes.CDLL(None).malloc_trim(0)  # what an earlier way has freed
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _measure(row: Row, device: str, seconds: float) -> None:
    on_linux_cpu = device == "cpu" and sys.platform == "linux"
    before = _resident_bytes("VmRSS") if on_linux_cpu else 0
    step, on_gpu = JOBS[row.job](row.way, device), device == "cuda"

    def finished(index: int) -> list[torch.Tensor]:
        with torch.autocast(device, torch.bfloat16, enabled=row.precision == "bf16"):
            results = step(index)
        if on_gpu:
            torch.cuda.synchronize()
        return results

    norm = sum(float(x.detach().double().norm()) for x in finished(0))
    row.norm = None if row.job in SAMPLED else norm
    if on_gpu:
        for index in range(2 * batches.BATCHES):
            finished(index)
        torch.cuda.reset_peak_memory_stats()
    elif on_linux_cpu:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        finished(len(times))
        times.append((time.perf_counter() - start) * 1e3)
    row.step_ms = statistics.median(times)
    if on_gpu:
        row.peak_bytes = torch.cuda.max_memory_allocated()
    elif on_linux_cpu:
        row.peak_bytes = _resident_bytes("VmHWM") - before
