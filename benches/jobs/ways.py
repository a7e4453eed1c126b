"""Times one job in one of the ways that it is written in Python."""

import gc
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from . import batches, edge_networks, models, sampled
from .common import Step, Unsupported
from .report import Row

JOBS: dict[str, Callable[..., Step]] = {
    "stream": batches.stream,
    "molecules": batches.molecules,
    "full-gat": models.full_gat,
    "egnn": edge_networks.egnn,
    "schnet": edge_networks.schnet,
    "forces": edge_networks.forces,
    "mesh": edge_networks.mesh,
    "sage": sampled.sage,
}
VARIANTS = {
    f"{job}:{name}": partial(JOBS[job], **options)
    for job in ("egnn", "schnet", "mesh")
    for name, options in [
        *((str(width), {"width": width}) for width in (32, 64, 100, 256, 384)),
        ("hubs", {"hubs": True}),
    ]
}
JOBS |= VARIANTS
WAYS = ("fusegraph", "pyg", "pyg-compiled", "padded", "padded-compiled", "torch")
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
        _measure(row, device, seconds)
    except Unsupported:
        return []
    except (RuntimeError, ImportError, TypeError, ValueError) as error:
        row.error = (str(error).strip() or repr(error)).splitlines()[0][:120]
    finally:
        # What this way still holds would count in the next one's peak.
        gc.collect()
        if device == "cuda":
            torch.cuda.empty_cache()
    return [row]


def _measure(row: Row, device: str, seconds: float) -> None:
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
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        finished(len(times))
        times.append((time.perf_counter() - start) * 1e3)
    row.step_ms = statistics.median(times)
    row.peak_bytes = torch.cuda.max_memory_allocated() if on_gpu else None
