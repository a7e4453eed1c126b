"""Draws pairs of nodes as negative examples for some edges."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._graph import DGLGraph
from ..sampling import global_uniform_negative_sampling


class _BaseNegativeSampler:
    def _generate(self, g: DGLGraph, eids: Tensor, canonical_etype: Any) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def __call__(self, g: DGLGraph, eids: Any) -> Any:
        if not isinstance(eids, Mapping):
            return self._generate(g, eids, g.to_canonical_etype(None))
        named = {g.to_canonical_etype(etype): own for etype, own in eids.items()}
        return {name: self._generate(g, own, name) for name, own in named.items()}


class PerSourceUniform(_BaseNegativeSampler):
    """For each edge, `k` pairs of its source and any node."""

    def __init__(self, k: int) -> None:
        self.k = k

    def _generate(self, g: DGLGraph, eids: Tensor, canonical_etype: Any) -> tuple[Tensor, Tensor]:
        src = g.find_edges(eids, canonical_etype)[0].repeat_interleave(self.k)
        return src, torch.randint_like(src, max(g.num_nodes(canonical_etype[2]), 1))


Uniform = PerSourceUniform


class GlobalUniform(_BaseNegativeSampler):
    """For each edge, `k` pairs that no edge joins."""

    def __init__(self, k: int, exclude_self_loops: bool = True, replace: bool = False) -> None:
        self.k, self.exclude_self_loops, self.replace = k, exclude_self_loops, replace

    def _generate(self, g: DGLGraph, eids: Tensor, canonical_etype: Any) -> tuple[Tensor, Tensor]:
        options = (self.exclude_self_loops, self.replace, canonical_etype)
        return global_uniform_negative_sampling(g, len(eids) * self.k, *options)
