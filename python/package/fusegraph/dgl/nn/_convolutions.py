"""Convolutions that weigh each edge in their own way."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from ..._convert import as_graph
from ...nn._convolutions import require_one_of
from ...nn._inputs import DegreeChecked, Features, ends
from ...nn._typed import _from_pairs
from ...ops import attend, copy_u_sum, e, edge_softmax, shared, u, u_add_v, update_all, v
from .._errors import DGLError, translated
from .._graph import DGLGraph
from ..utils import expand_as_pair
from ._shared import as_in_dgl

_GAIN = nn.init.calculate_gain("relu")


@as_in_dgl
class AGNNConv(DegreeChecked):
    """Attention by the cosine of the two ends, times `beta` (Thekumparampil et al.)."""

    beta: Tensor

    def __init__(
        self, init_beta: float = 1.0, learn_beta: bool = True, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__(allow_zero_in_degree)
        beta = torch.tensor([float(init_beta)])
        if learn_beta:
            self.beta = nn.Parameter(beta)
        else:
            self.register_buffer("beta", beta)

    def forward(self, graph: DGLGraph, feat: Features) -> Tensor:
        own = self._checked(graph)
        src, dst = ends(own, feat)
        score = u(F.normalize(src, dim=-1)).dot(v(F.normalize(dst, dim=-1) * self.beta))
        return attend(own, score, u(src)).clone()


@as_in_dgl
class EGATConv(DegreeChecked):
    """Attention that also gives new edge features (Kamiński et al.)."""

    def __init__(
        self,
        in_node_feats: int | tuple[int, int],
        in_edge_feats: int,
        out_node_feats: int,
        out_edge_feats: int,
        num_heads: int,
        bias: bool = True,
    ) -> None:
        super().__init__(False)
        (src, dst), width = expand_as_pair(in_node_feats), out_edge_feats * num_heads
        self._num_heads = num_heads
        self.fc_node_src = nn.Linear(src, out_node_feats * num_heads, bias=False)
        self.fc_ni, self.fc_nj = nn.Linear(src, width, False), nn.Linear(dst, width, False)
        self.fc_fij = nn.Linear(in_edge_feats, width, bias=False)
        self.attn = nn.Parameter(torch.empty(1, num_heads, out_edge_feats))
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in (self.fc_node_src, self.fc_ni, self.fc_fij, self.fc_nj):
            nn.init.xavier_normal_(layer.weight, _GAIN)
        nn.init.xavier_normal_(self.attn, _GAIN)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        graph: DGLGraph,
        nfeats: Features,
        efeats: Tensor,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> tuple[Tensor, ...]:
        own, heads = self._checked(graph), (self._num_heads, -1)
        src, dst = ends(own, nfeats)
        mixed = u_add_v(own, self.fc_ni(src), self.fc_nj(dst))
        edges = F.leaky_relu(mixed + F.linear(efeats, self.fc_fij.weight, self.bias)).unflatten(
            1, heads
        )
        weights = edge_softmax(own, e(edges).dot(shared(self.attn[0])))
        weights = weights if edge_weight is None else weights * edge_weight.view(-1, 1, 1)
        out = update_all(own, u(self.fc_node_src(src).unflatten(1, heads)) * e(weights), "sum")
        return (out, edges, weights) if get_attention else (out, edges)


@as_in_dgl
class GatedGraphConv(nn.Module):
    """`n_steps` of a linear message by edge type and a GRU (Li et al.)."""

    def __init__(
        self, in_feats: int, out_feats: int, n_steps: int, n_etypes: int, bias: bool = True
    ) -> None:
        super().__init__()
        if in_feats > out_feats:
            raise ValueError(f"out_feats must be at least in_feats, {in_feats}, not {out_feats}")
        self._in_feats, self._out_feats = in_feats, out_feats
        self._n_steps, self._n_etypes = n_steps, n_etypes
        self.linears = nn.ModuleList(nn.Linear(out_feats, out_feats) for _ in range(n_etypes))
        self.gru = nn.GRUCell(out_feats, out_feats, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.gru.reset_parameters()
        layers: Any = self.linears
        for layer in layers:
            nn.init.xavier_normal_(layer.weight, _GAIN)
            nn.init.zeros_(layer.bias)

    def set_allow_zero_in_degree(self, set_value: bool) -> None:
        """Such nodes are always allowed."""

    def forward(self, graph: DGLGraph, feat: Tensor, etypes: Tensor | None = None) -> Tensor:
        if not graph.is_homogeneous:
            raise DGLError("not a homogeneous graph; convert it with to_homogeneous")
        own, pairs = as_graph(graph), None
        if self._n_etypes > 1 and own.num_edges():
            if etypes is None:
                raise DGLError(f"etypes is needed, because there are {self._n_etypes} edge types")
            with translated:
                types = etypes.long() if etypes.is_floating_point() else etypes
                pairs, own = _from_pairs(own, types.to(feat.device), self._n_etypes)
        feat = F.pad(feat, (0, self._out_feats - feat.shape[1]))
        for _ in range(self._n_steps):
            if pairs is None:
                sent = self.linears[0](feat)
            else:
                parts = zip(self.linears, feat.index_select(0, pairs.rows).split(pairs.counts))
                sent = torch.cat([layer(rows) for layer, rows in parts if len(rows)])
            feat = self.gru(copy_u_sum(own, sent), feat)
        return feat


@as_in_dgl
class GMMConv(DegreeChecked):
    """Weighs each edge by Gaussians of its coordinates `pseudo` (Monti et al.)."""

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        dim: int,
        n_kernels: int,
        aggregator_type: str = "sum",
        residual: bool = False,
        bias: bool = True,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        require_one_of("aggregator_type", aggregator_type, "sum", "mean", "max")
        src, dst = expand_as_pair(in_feats)
        self._reducer: Any = aggregator_type
        self.mu = nn.Parameter(torch.empty(n_kernels, dim))
        self.inv_sigma = nn.Parameter(torch.empty(n_kernels, dim))
        self.fc = nn.Linear(src, n_kernels * out_feats, bias=False)
        self.res_fc: nn.Module | None = None
        if residual:
            self.res_fc = nn.Identity() if dst == out_feats else nn.Linear(dst, out_feats, False)
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for layer in (self.fc, self.res_fc):
            if isinstance(layer, nn.Linear):
                nn.init.xavier_normal_(layer.weight, _GAIN)
        nn.init.normal_(self.mu, 0, 0.1)
        nn.init.ones_(self.inv_sigma)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, graph: DGLGraph, feat: Features, pseudo: Tensor) -> Tensor:
        own = self._checked(graph)
        src, dst = ends(own, feat)
        offsets = (e(pseudo) - shared(self.mu)) * shared(self.inv_sigma)
        message = (
            u(self.fc(src).unflatten(1, (len(self.mu), -1))) * (offsets.square().sum() * -0.5).exp()
        )
        out = update_all(own, message, self._reducer).sum(1)
        out = out if self.res_fc is None else out + self.res_fc(dst)
        return out if self.bias is None else out + self.bias


class GroupRevRes(nn.Module):
    """Residual layers on `groups` parts of the features (Li et al.). Backward computes them again
    from the input, which is kept, where DGL computes the input from the output."""

    def __init__(self, gnn_module: nn.Module, groups: int = 2) -> None:
        super().__init__()
        copies = (copy.deepcopy(gnn_module) for _ in range(1, groups))
        self.gnn_modules, self.groups = nn.ModuleList([gnn_module, *copies]), groups

    def _grouped(self, g: DGLGraph, *tensors: Tensor) -> Tensor:
        parts = list(zip(*(own.chunk(self.groups, -1) for own in tensors)))
        outputs: list[Any] = [sum(own[0] for own in parts[1:])]
        for layer, (rows, *more) in zip(self.gnn_modules, parts):
            outputs.append(rows + layer(g, outputs[-1], *more))
        return torch.cat(outputs[1:], -1)

    def forward(self, g: DGLGraph, x: Tensor, *args: Tensor) -> Tensor:
        return checkpoint(self._grouped, g, x, *args, use_reentrant=False)


class RadialPooling(nn.Module):
    """`[kernels, edges, 1]` Gaussians of the distances, which fall to zero at their cutoffs."""

    def __init__(
        self, interaction_cutoffs: Tensor, rbf_kernel_means: Tensor, rbf_kernel_scaling: Tensor
    ) -> None:
        super().__init__()
        self.interaction_cutoffs = nn.Parameter(interaction_cutoffs.reshape(-1, 1, 1))
        self.rbf_kernel_means = nn.Parameter(rbf_kernel_means.reshape(-1, 1, 1))
        self.rbf_kernel_scaling = nn.Parameter(rbf_kernel_scaling.reshape(-1, 1, 1))

    def forward(self, distances: Tensor) -> Tensor:
        bell = (-self.rbf_kernel_scaling * (distances - self.rbf_kernel_means).square()).exp()
        fade = ((math.pi * distances / self.interaction_cutoffs).cos() + 1) / 2
        return bell * fade.where(distances <= self.interaction_cutoffs, 0)


@as_in_dgl
class AtomicConv(nn.Module):
    """Sums each radial filter over the neighbours of each atomic number (Gomes et al.)."""

    def __init__(
        self,
        interaction_cutoffs: Tensor,
        rbf_kernel_means: Tensor,
        rbf_kernel_scaling: Tensor,
        features_to_use: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.radial_pooling = RadialPooling(
            interaction_cutoffs, rbf_kernel_means, rbf_kernel_scaling
        )
        kinds = None if features_to_use is None else nn.Parameter(features_to_use, False)
        self.num_channels, self.features_to_use = 1 if kinds is None else len(kinds), kinds

    def forward(self, graph: DGLGraph, feat: Tensor, distances: Tensor) -> Tensor:
        filters = self.radial_pooling(distances).to(feat).squeeze(2).t()
        if self.features_to_use is not None:
            feat = (feat == self.features_to_use).to(feat)
        return update_all(as_graph(graph), u(feat).outer(e(filters)), "sum").flatten(1)
