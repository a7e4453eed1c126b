"""Builds the engine's structures, also for a compiled function.

The compiler cannot hold a structure, so it holds a `Source`: a tensor, a recipe that makes the
structure from it, and some counts. Our operators follow the recipe when they run.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from . import _handles, _native
from ._bridge import CPU, context, selected
from ._memo import forms_by_value

Triple = tuple[str, str, str]
Edges = Mapping[Triple, tuple[Tensor, Tensor]]
Source = tuple[Tensor, str, Sequence[int]]
"""The recipe's first word says what the tensor and the counts are.

- `handle`: a handle of a structure, and no counts.
- `members TYPE`: the same, for the edges from that type's nodes to their batch members.
- `edges 0-1 1-1`: the edges of all relations as `[2, edges]`, with each one's node types by number.
  The counts are the types' nodes, and then the relations' edges.
- `index` or `reversed`: an `edge_index`, with its senders, its receivers and perhaps its new loops.
"""


def build_structure(
    nodes: Mapping[str, int], edges: Edges, members: Sequence[Sequence[int]] | None = None
) -> _native.Structure:
    """Edges that are all on one GPU stay there. Any others go through the host."""
    triples = [(name, src, dst) for name, (src, dst) in edges.items()]
    devices = {ids.device for pair in edges.values() for ids in pair}
    if devices <= {CPU}:
        return _native.Structure(list(nodes.items()), triples, members, None)
    if len(devices) > 1:
        on_host = {name: (src.cpu(), dst.cpu()) for name, src, dst in triples}
        return build_structure(nodes, on_host, members)
    (device,) = devices
    with selected(device):
        return _native.Structure(list(nodes.items()), triples, members, context(device))


def groups(ids: Tensor, count: int) -> tuple[dict[str, int], Edges]:
    """Edge `i` goes from item `i` to the one of `count` groups that it is in."""
    items = torch.arange(ids.shape[0], device=ids.device)
    return {"member": count, "node": ids.shape[0]}, {("node", "in", "member"): (items, ids)}


def with_new_loops(ends: Tensor, loops: int) -> tuple[Tensor, Tensor]:
    """The edges but for loops, then a loop for each of the first nodes; and the former's ids."""
    kept = (ends[0] != ends[1]).nonzero().squeeze(1)
    nodes = torch.arange(loops, dtype=ends.dtype, device=ends.device)
    return torch.cat([ends[:, kept], nodes.expand(2, -1)], 1), kept


def handle_source(structure: _native.Structure) -> Source:
    return _handles.numbered({"handle": structure}), "handle", ()


def edges_source(nodes: Mapping[str, int], edges: Edges) -> Source:
    types = list(nodes)
    words = [f"{types.index(name[0])}-{types.index(name[2])}" for name in edges]
    lists = [torch.stack(pair) for pair in edges.values()]
    counts = [*nodes.values(), *[own.shape[1] for own in lists]]
    return torch.cat(lists, 1), " ".join(["edges", *words]), counts


def _from_lists(ends: Tensor, recipe: str, counts: Sequence[int]) -> _native.Structure:
    kind, *words = recipe.split(" ")
    if kind != "edges":
        ends = with_new_loops(ends, counts[2])[0] if len(counts) > 2 else ends
        ends = ends.flip(0) if kind == "reversed" else ends
        is_square = counts[0] == counts[1]
        words, counts = ["0-0" if is_square else "0-1"], [*counts[is_square:2], ends.shape[1]]
    nodes = {str(number): count for number, count in enumerate(counts[: -len(words)])}
    lists, edges = ends.split(list(counts[-len(words) :]), 1), {}
    for number, (word, (src, dst)) in enumerate(zip(words, lists, strict=True)):
        first, second = word.split("-")
        edges[first, str(number), second] = (src, dst)
    return build_structure(nodes, edges)


def resolve(tensor: Tensor, recipe: str, counts: Sequence[int]) -> _native.Structure:
    kind, _, ntype = recipe.partition(" ")
    if kind in ("handle", "members"):
        known = _handles.by_number(tensor)
        if recipe not in known:
            sizes = torch.tensor(known["handle"].batch_num_nodes(ntype), device=CPU)
            known[recipe] = build_structure(*groups(torch.repeat_interleave(sizes), len(sizes)))
        return known[recipe]
    forms, form = forms_by_value(tensor), (recipe, *counts)
    if form not in forms:
        forms[form] = _from_lists(tensor, recipe, counts)
    return forms[form]
