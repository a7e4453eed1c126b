"""Node embeddings from walks along a metapath."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._errors import DGLError
from .._graph import DGLGraph
from ..random import choice
from ..sampling import random_walk


class MetaPath2Vec(nn.Module):
    """Skip-gram on such walks (Dong et al.). Nodes are numbered type after type."""

    def __init__(
        self,
        g: DGLGraph,
        metapath: Sequence[Any],
        window_size: int,
        emb_dim: int = 128,
        negative_size: int = 5,
        sparse: bool = True,
    ) -> None:
        super().__init__()
        if len(metapath) + 1 < window_size:
            raise DGLError(f"A window of {window_size} does not fit {len(metapath) + 1} nodes.")
        self.hg, self.metapath, self.window_size = g, metapath, window_size
        self.emb_dim, self.negative_size = emb_dim, negative_size
        names = [g.to_canonical_etype(etype) for etype in metapath]
        self.node_metapath = [names[0][0], *(name[2] for name in names)]
        self._firsts = list(accumulate([0, *g._topology.counts]))
        spans = zip(g.ntypes, self._firsts, self._firsts[1:])
        self.local_to_global_nid = {ntype: list(range(a, b)) for ntype, a, b in spans}
        walks = self._walks(g.nodes(self.node_metapath[0]))
        weights = walks[walks >= 0].bincount(minlength=g.num_nodes()) ** 0.75
        self.neg_prob = weights / weights.sum()
        self.node_embed = nn.Embedding(g.num_nodes(), emb_dim, sparse=sparse)
        self.context_embed = nn.Embedding(g.num_nodes(), emb_dim, sparse=sparse)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.node_embed.weight, -1 / self.emb_dim, 1 / self.emb_dim)
        nn.init.zeros_(self.context_embed.weight)

    def _walks(self, nodes: Any) -> Tensor:
        ids = torch.as_tensor(nodes).to(self.hg.device, self.hg.idtype)
        walks, kinds = (
            own.cpu().long() for own in random_walk(self.hg, ids, metapath=self.metapath)
        )
        return (walks + walks.new_tensor(self._firsts)[kinds]).where(walks >= 0, -1)

    def sample(self, indices: Any) -> tuple[Tensor, Tensor, Tensor]:
        """For a walk from each of those nodes: centres, their contexts, and negatives for each."""
        walks = self._walks(indices)
        steps = torch.arange(walks.shape[1], device=walks.device)
        gaps = steps - steps[:, None]
        near = (gaps != 0) & (gaps >= -self.window_size) & (gaps < self.window_size)
        centres, contexts = (walks[:, own].flatten() for own in near.nonzero(as_tuple=True))
        kept = (centres >= 0) & (contexts >= 0)
        size = (int(kept.sum()), self.negative_size)
        return centres[kept], contexts[kept], choice(len(self.neg_prob), size, prob=self.neg_prob)

    def forward(self, pos_u: Tensor, pos_v: Tensor, neg_v: Tensor) -> Tensor:
        """The loss."""
        contexts = self.context_embed(torch.cat([pos_v.unsqueeze(1), neg_v], 1))
        scores = (contexts @ self.node_embed(pos_u).unsqueeze(2)).squeeze(2).clamp(-10, 10)
        return (F.softplus(-scores[:, 0]) + F.softplus(scores[:, 1:]).sum(1)).mean()
