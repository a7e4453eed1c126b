"""Layers that pass no messages themselves."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...nn._convolutions import require_one_of
from .._algebra import knn_graph, radius_graph, segmented_knn_graph
from .._errors import DGLError
from .._graph import DGLGraph
from ..ops import gather_mm


class HeteroLinear(nn.Module):
    """A linear layer for each type."""

    def __init__(self, in_size: Mapping[Any, int], out_size: int, bias: bool = True) -> None:
        super().__init__()
        layers = {str(kind): nn.Linear(size, out_size, bias) for kind, size in in_size.items()}
        self.linears = nn.ModuleDict(layers)

    def forward(self, feat: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        return {kind: self.linears[str(kind)](rows) for kind, rows in feat.items()}


class HeteroEmbedding(nn.Module):
    """An embedding for each type."""

    def __init__(self, num_embeddings: Mapping[Any, int], embedding_dim: int) -> None:
        super().__init__()
        self.raw_keys = {str(kind): kind for kind in num_embeddings}
        tables = {str(k): nn.Embedding(count, embedding_dim) for k, count in num_embeddings.items()}
        self.embeds: Any = nn.ModuleDict(tables)

    @property
    def weight(self) -> dict[Any, Tensor]:
        return {self.raw_keys[key]: table.weight for key, table in self.embeds.items()}

    def reset_parameters(self) -> None:
        for weight in self.weight.values():
            nn.init.xavier_uniform_(weight)

    def forward(self, input_ids: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        return {kind: self.embeds[str(kind)](ids) for kind, ids in input_ids.items()}


class Identity(nn.Identity):
    """Gives its input."""


class Sequential(nn.Sequential):
    """Each layer takes the graph, or its own of a list of graphs, and the last one's results."""

    def forward(self, graph: Any, *feats: Any) -> Any:  # type: ignore[override]
        if not isinstance(graph, list | DGLGraph):
            raise TypeError("The first argument of forward must be a DGLGraph or a list of them")
        found: Any = feats
        for own, layer in zip(graph if isinstance(graph, list) else [graph] * len(self), self):
            found = layer(own, *(found if isinstance(found, tuple) else (found,)))
        return found


class WeightBasis(nn.Module):
    """`num_outputs` weights, each a combination of `num_bases` shared ones."""

    def __init__(self, shape: Sequence[int], num_bases: int, num_outputs: int) -> None:
        super().__init__()
        self.shape, self.num_bases, self.num_outputs = shape, num_bases, num_outputs
        gain = nn.init.calculate_gain("relu")
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(num_bases, *shape), gain))
        self.w_comp = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(num_outputs, num_bases), gain)
        )

    def forward(self) -> Tensor:
        return torch.tensordot(self.w_comp, self.weight, 1)


def matmul_maybe_select(A: Tensor, B: Tensor) -> Tensor:
    """`A @ B`, where a vector of `int64` stands for one-hot rows."""
    return B.index_select(0, A) if A.dtype is torch.int64 and A.dim() == 1 else A @ B


def bmm_maybe_select(A: Tensor, B: Tensor, index: Tensor) -> Tensor:
    """Like `matmul_maybe_select`, with the matrix `B[index[i]]` for row `i`."""
    return B[index, A] if A.dtype is torch.int64 and A.dim() == 1 else gather_mm(A, B, idx_b=index)


class JumpingKnowledge(nn.Module):
    """Joins the layers' features by `"cat"`, `"max"` or `"lstm"` attention (Xu et al.)."""

    def __init__(
        self, mode: str = "cat", in_feats: int | None = None, num_layers: int | None = None
    ) -> None:
        super().__init__()
        require_one_of("mode", mode, "cat", "max", "lstm")
        self.mode = mode
        if mode == "lstm":
            if in_feats is None or num_layers is None:
                raise DGLError("in_feats and num_layers are required for lstm mode")
            hidden = num_layers * in_feats // 2
            self.lstm = nn.LSTM(in_feats, hidden, bidirectional=True, batch_first=True)
            self.att = nn.Linear(2 * hidden, 1)

    def reset_parameters(self) -> None:
        if self.mode == "lstm":
            self.lstm.reset_parameters()
            self.att.reset_parameters()

    def forward(self, feat_list: list[Tensor]) -> Tensor:
        if self.mode == "cat":
            return torch.cat(feat_list, -1)
        layers = torch.stack(feat_list, 1)
        if self.mode == "max":
            return layers.max(1).values
        return (layers * self.att(self.lstm(layers)[0]).softmax(1)).sum(1)


class EdgePredictor(nn.Module):
    """Scores pairs by `"dot"`, `"cos"`, `"ele"` or `"cat"`, and then perhaps a linear layer."""

    def __init__(
        self, op: str, in_feats: int | None = None, out_feats: int | None = None, bias: bool = False
    ) -> None:
        super().__init__()
        require_one_of("op", op, "dot", "cos", "ele", "cat")
        self.op, self.linear = op, None
        if in_feats is not None and out_feats is not None:
            self.linear = nn.Linear(
                {"ele": in_feats, "cat": 2 * in_feats}.get(op, 1), out_feats, bias
            )

    def reset_parameters(self) -> None:
        if self.linear is not None:
            self.linear.reset_parameters()

    def forward(self, h_src: Tensor, h_dst: Tensor) -> Tensor:
        if self.op == "cos":
            out = F.cosine_similarity(h_src, h_dst).unsqueeze(-1)
        else:
            out = torch.cat([h_src, h_dst], -1) if self.op == "cat" else h_src * h_dst
            out = out.sum(-1, keepdim=True) if self.op == "dot" else out
        return out if self.linear is None else self.linear(out)


class TransE(nn.Module):
    """Minus the distance from head plus relation to tail (Bordes et al.)."""

    def __init__(self, num_rels: int, feats: int, p: int = 1) -> None:
        super().__init__()
        self.rel_emb, self.p = nn.Embedding(num_rels, feats), p

    def reset_parameters(self) -> None:
        for table in self.children():
            table.reset_parameters()  # type: ignore[operator, unused-ignore]

    def forward(self, h_head: Tensor, h_tail: Tensor, rels: Tensor) -> Tensor:
        return -(h_head + self.rel_emb(rels) - h_tail).norm(self.p, -1)


class TransR(TransE):
    """`TransE` after a projection for each relation (Lin et al.)."""

    def __init__(self, num_rels: int, rfeats: int, nfeats: int, p: int = 1) -> None:
        super().__init__(num_rels, rfeats, p)
        self.rel_project = nn.Embedding(num_rels, nfeats * rfeats)
        self.rfeats, self.nfeats = rfeats, nfeats

    def forward(self, h_head: Tensor, h_tail: Tensor, rels: Tensor) -> Tensor:
        matrices = self.rel_project(rels).view(-1, self.nfeats, self.rfeats)
        moved = ((h_head - h_tail).unsqueeze(1) @ matrices).squeeze(1)
        return -(moved + self.rel_emb(rels)).norm(self.p, -1)


class KNNGraph(nn.Module):
    """`knn_graph` as a layer."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> DGLGraph:
        return knn_graph(x, self.k, *args, **kwargs)


class SegmentedKNNGraph(KNNGraph):
    """`segmented_knn_graph` as a layer."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> DGLGraph:
        return segmented_knn_graph(x, self.k, *args, **kwargs)


class RadiusGraph(nn.Module):
    """`radius_graph` as a layer."""

    def __init__(
        self,
        r: float,
        p: float = 2,
        self_loop: bool = False,
        compute_mode: str = "donot_use_mm_for_euclid_dist",
    ) -> None:
        super().__init__()
        self.r, self.p, self.self_loop, self.compute_mode = r, p, self_loop, compute_mode

    def forward(self, x: Tensor, get_distances: bool = False) -> Any:
        return radius_graph(x, self.r, self.p, self.self_loop, self.compute_mode, get_distances)
