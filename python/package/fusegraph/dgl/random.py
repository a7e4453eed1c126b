"""`dgl.random`. Until `seed` is called, draws follow `torch.manual_seed`."""

from typing import Any

import torch
from torch import Tensor

from .._bridge import CPU
from ._errors import DGLError

__all__ = ["choice", "seed"]
_seeded: list[torch.Generator] = []


def seed(val: int) -> None:
    """Fixes what samplers and random graphs draw, and leaves PyTorch's generator alone."""
    _seeded[:] = [torch.Generator(CPU).manual_seed(int(val))]


def draw_seed() -> int:
    # A loader's workers would all inherit one state; PyTorch seeds each of them apart.
    is_own = _seeded and torch.utils.data.get_worker_info() is None
    return int(torch.randint(2**62, (), generator=_seeded[0] if is_own else None, device=CPU))


def source(device: torch.device) -> dict[str, Any]:
    """The keywords that make one of PyTorch's random functions draw from our seed."""
    return {"generator": torch.Generator(device).manual_seed(draw_seed()), "device": device}


def choice(a: Any, size: Any, replace: bool = True, prob: Tensor | None = None) -> Tensor:
    """`size` of the numbers below `a`, or of the rows of a tensor."""
    shape = torch.Size(size if isinstance(size, tuple) else (size,))
    population, count, drawn = (
        len(a) if isinstance(a, Tensor) else int(a),
        shape.numel(),
        source(CPU),
    )
    if count > population and not (replace and population):
        raise DGLError(f"Cannot draw {count} of {population} items without replacement.")
    if prob is not None:
        found = torch.multinomial(prob.cpu(), count, replace, generator=drawn["generator"])
    elif replace:
        found = torch.randint(max(population, 1), (count,), **drawn)
    elif population <= 4 * count:
        found = torch.randperm(population, **drawn)[:count]
    else:
        found = torch.empty(0, dtype=torch.int64, device=CPU)
        while len(found) < count:
            found = torch.cat([found, torch.randint(population, (2 * count,), **drawn)]).unique()
        found = found[torch.randperm(len(found), **drawn)[:count]]
    return a[found.view(shape).to(a.device)] if isinstance(a, Tensor) else found.view(shape)
