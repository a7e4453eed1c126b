"""Graphs from sums and products of adjacency matrices, and from distances between points."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from . import sparse
from ._batch import batch, unbatch
from ._convert import graph, heterograph
from ._errors import DGLError
from ._graph import DGLGraph
from ._transforms import remove_self_loop


def _of(matrix: sparse.SparseMatrix, name: tuple[str, str, str], like: DGLGraph) -> DGLGraph:
    counts = {name[0]: matrix.shape[0], name[2]: matrix.shape[1]}
    return heterograph({name: matrix.coo()}, counts, like.idtype, like.device)


def _sole(g: DGLGraph) -> tuple[str, str, str]:
    if len(g.etypes) != 1:
        raise DGLError(f"Expect a graph with one edge type, but got {g.canonical_etypes}.")
    return g.canonical_etypes[0]


def metapath_reachable_graph(g: DGLGraph, metapath: Sequence[Any]) -> DGLGraph:
    """An edge between the ends of each path along those relations, with the nodes' fields."""
    matrix = g.adj(metapath[0]).coalesce()
    for etype in metapath[1:]:
        matrix = matrix @ g.adj(etype)
    name = (g.to_canonical_etype(metapath[0])[0], "_E", g.to_canonical_etype(metapath[-1])[2])
    new = _of(matrix, name, g)
    for ntype in new.ntypes:
        new.nodes[ntype].data.update(g.nodes[ntype].data)
    return new


def adj_product_graph(A: DGLGraph, B: DGLGraph, weight_name: str, etype: str = "_E") -> DGLGraph:
    """The graph of the product of two weighted adjacency matrices. It is differentiable."""
    if _sole(A)[2] != _sole(B)[0]:
        raise DGLError("The destination node type of A must be the source node type of B.")
    matrix = A.adj(eweight_name=weight_name) @ B.adj(eweight_name=weight_name)
    new = _of(matrix, (_sole(A)[0], etype, _sole(B)[2]), A)
    new.edata[weight_name] = matrix.val
    return new


def adj_sum_graph(graphs: Sequence[DGLGraph], weight_name: str) -> DGLGraph:
    """The graph of the sum of weighted adjacency matrices. It is differentiable."""
    if len(graphs) == 0:
        raise ValueError("The list of graphs must not be empty.")
    first, *others = (g.adj(eweight_name=weight_name) for g in graphs)
    matrix = sum(others, first.coalesce())
    new = _of(matrix, _sole(graphs[0]), graphs[0])
    new.edata[weight_name] = matrix.val
    return new


def _paths(g: DGLGraph, k: int) -> sparse.SparseMatrix:
    """How many paths of `k` edges join each pair."""
    if not g.is_homogeneous:
        raise DGLError("Only a homogeneous graph is supported.")
    matrix = sparse.identity((g.num_nodes(), g.num_nodes()), device=g.device)
    for _ in range(k):
        matrix = matrix @ g.adj()
    return matrix


def khop_adj(g: DGLGraph, k: int) -> Tensor:
    """The `k`th power of the adjacency matrix, dense."""
    return _paths(g, k).to_dense()


def khop_graph(g: DGLGraph, k: int, copy_ndata: bool = True) -> DGLGraph:
    """An edge for each path of `k` edges."""
    matrix = _paths(g, k)
    src, dst = (own.repeat_interleave(matrix.val.long()) for own in matrix.coo())
    new = graph((src, dst), num_nodes=g.num_nodes(), idtype=g.idtype)
    new.ndata.update(g.ndata if copy_ndata else {})
    return new


def laplacian_lambda_max(g: DGLGraph) -> list[float]:
    """The largest eigenvalue of each member's normalised Laplacian."""
    import scipy.sparse
    from scipy.sparse.linalg import eigs

    found = []
    for member in unbatch(g):
        scale = scipy.sparse.diags(member.in_degrees().clamp(min=1).cpu().numpy() ** -0.5)
        adjacent = member.adj_external(transpose=True, scipy_fmt="csr").astype(float)
        laplacian = scipy.sparse.eye(member.num_nodes()) - scale @ adjacent @ scale
        if member.num_nodes() > 2:
            values = torch.as_tensor(eigs(laplacian, 1, return_eigenvectors=False))
        else:
            values = torch.linalg.eigvals(torch.as_tensor(laplacian.toarray()))
        found.append(float(values[values.abs().argmax()].real))
    return found


def random_walk_pe(g: DGLGraph, k: int, eweight_name: str | None = None) -> Tensor:
    """For each node, the chance that a walk is back at it after 1 to `k` steps."""
    edges = g.adj(eweight_name=eweight_name)
    weights = edges.val.flatten().float()
    totals = sparse.val_like(edges, weights).sum(1) + 1e-30
    step = sparse.val_like(edges, weights / totals[edges.row]).coalesce()
    found = []
    for power in accumulate([step] * k, sparse.spspmm):
        found.append(sparse.val_like(power, power.val * (power.row == power.col)).sum(1))
    return torch.stack(found, 1)


def _nearest(points: Tensor, k: int, dist: str, exclude_self: bool) -> DGLGraph:
    if dist == "cosine":
        points = points / (points.norm(dim=1, keepdim=True) + 1e-5)
    distances = torch.cdist(points.detach(), points.detach())
    distances.fill_diagonal_(torch.inf if exclude_self else -1)
    k = min(k, len(points) - exclude_self)
    src = distances.topk(k, largest=False).indices.flatten()
    dst = torch.arange(len(points), device=points.device).repeat_interleave(k)
    return graph((src, dst), num_nodes=len(points))


def segmented_knn_graph(
    x: Tensor,
    k: int,
    segs: Sequence[int],
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> DGLGraph:
    """A batch of `knn_graph`s, for runs of so many points. Every `algorithm` is exact here."""
    if k <= 0 or len(x) == 0:
        raise DGLError(f"Cannot find {k} neighbours among {len(x)} points.")
    if dist.lower() not in ("euclidean", "cosine"):
        raise DGLError(f'Expect dist to be "euclidean" or "cosine", but got "{dist}".')
    sizes = [int(own) for own in segs]
    k = min(k, min(sizes) - exclude_self)
    return batch([_nearest(own, k, dist.lower(), exclude_self) for own in x.split(sizes)])


def knn_graph(
    x: Tensor,
    k: int,
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> DGLGraph:
    """An edge into each point from the `k` nearest, nearest first. Three axes make a batch."""
    sizes = [x.shape[-2]] * (len(x) if x.dim() == 3 else 1)
    return segmented_knn_graph(x.flatten(0, -2), k, sizes, algorithm, dist, exclude_self)


def radius_graph(
    x: Tensor,
    r: float,
    p: float = 2,
    self_loop: bool = False,
    compute_mode: str = "donot_use_mm_for_euclid_dist",
    get_distances: bool = False,
) -> Any:
    """The edges between points at most `r` apart, and on request their lengths."""
    if r <= 0 or p <= 0 or len(x) == 0:
        raise DGLError(f"Cannot join {len(x)} points within {r} in the {p}-norm.")
    distances = torch.cdist(x, x, p, compute_mode)
    new = graph((distances <= r).nonzero(as_tuple=True), num_nodes=len(x))
    new = new if self_loop else remove_self_loop(new)
    return (new, distances[new.edges()].unsqueeze(-1)) if get_distances else new
