"""Seeded random messages, each fused and in plain PyTorch."""

import random

import torch
from torch.nn import functional as F

import fusegraph
from fusegraph import ops

NODES, EDGES, HEADS = 40, 400, 2
UNARY = [torch.tanh, torch.sigmoid, torch.sin, F.silu, F.gelu, F.elu, F.softplus]
TASKS = ["sum", "mean", "edges", "attend", "softmax", "attend"]


def plain_softmax(scores, dst, nodes):
    """As PyG computes it."""
    index = dst.view(-1, *[1] * (scores.dim() - 1)).expand_as(scores)
    rows = scores.new_zeros(nodes, *scores.shape[1:])
    top = rows.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    powers = (scores - top[dst]).exp()
    return powers / rows.index_add(0, dst, powers)[dst]


def plain_reduce(rows, dst, nodes, how):
    out = rows.new_zeros(nodes, *rows.shape[1:])
    index = dst.view(-1, *[1] * (rows.dim() - 1)).expand_as(rows)
    if how in ("max", "min"):
        return out.scatter_reduce(0, index, rows, f"a{how}", include_self=False)
    sums = out.index_add(0, dst, rows)
    counts = torch.bincount(dst, minlength=nodes).clamp(min=1).view(-1, *[1] * (rows.dim() - 1))
    return sums if how == "sum" else sums / counts


class Drawn:
    def __init__(self, seed):
        self.seed, width = seed, random.Random(seed).choice([3, 8, 20, 32])
        generator = torch.Generator().manual_seed(seed)
        self.ends = torch.randint(NODES, (2, EDGES), generator=generator)
        self.graph = fusegraph.from_edge_index(self.ends, NODES)
        shapes = [(rows, HEADS, width) for rows in (NODES, NODES, EDGES)]
        shapes += [(HEADS, width), (width, width)]
        self.tensors = [
            torch.randn(own, generator=generator, dtype=torch.float64) for own in shapes
        ]
        self.tensors[-1] /= width**0.5
        self.task = TASKS[seed % len(TASKS)]

    def _draw(self, leaves, weight, mean):
        """The score and the message."""
        rng = random.Random(self.seed)

        def draw(depth):
            choice = rng.randrange(7) if depth else -1
            if choice < 0:
                return rng.choice(leaves)
            first = draw(depth - 1)
            if choice < 2:
                return rng.choice(UNARY)(first)
            if choice == 2:
                return first @ weight
            second = draw(depth - 1)
            sums = [first + second, first - second]
            return [*sums, first * second.tanh(), first * mean(second)][choice - 3]

        return mean(draw(2) * leaves[0]), draw(3) + leaves[2]

    def fused(self, x, y, w, shared, weight):
        leaves = [ops.u(x), ops.v(y), ops.e(w), ops.u(y) * ops.shared(shared)]
        score, message = self._draw(leaves, weight, lambda own: own.mean())
        match self.task:
            case "attend":
                return ops.attend(self.graph, score, message)
            case "softmax":
                return ops.edge_softmax(self.graph, score)
            case "edges":
                return ops.apply_edges(self.graph, message)
        return ops.update_all(self.graph, message, self.task)

    def plain(self, x, y, w, shared, weight):
        src, dst = self.ends.to(x.device)
        leaves = [x[src], y[dst], w, y[src] * shared]
        score, message = self._draw(leaves, weight, lambda own: own.mean(-1, True))
        match self.task:
            case "attend":
                return plain_reduce(plain_softmax(score, dst, NODES) * message, dst, NODES, "sum")
            case "softmax":
                return plain_softmax(score, dst, NODES)
            case "edges":
                return message
        return plain_reduce(message, dst, NODES, self.task)
