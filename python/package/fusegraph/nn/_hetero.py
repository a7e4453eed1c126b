"""A layer for each relation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._convert import GraphLike
from .._graph import EdgeType, Graph
from ._convolutions import require_one_of

ByType = Mapping[str, Tensor]
CROSS: dict[str, Callable[[list[Tensor]], Tensor]] = {
    "sum": lambda parts: sum(parts[1:], parts[0]),
    "mean": lambda parts: sum(parts[1:], parts[0]) / len(parts),
    "max": lambda parts: torch.stack(parts).max(0).values,
    "min": lambda parts: torch.stack(parts).min(0).values,
    "stack": lambda parts: torch.stack(parts, 1),
}


class HeteroGraphConv(nn.Module):
    """Runs each relation's layer of `mods`, and combines the results for each destination type.

    `aggregate` is `"sum"`, `"mean"`, `"max"`, `"min"`, `"stack"`, or a function of a list of
    results and their type. A relation whose ends have no input is skipped.
    """

    def __init__(
        self,
        mods: Mapping[Any, nn.Module],
        aggregate: str | Callable[[list[Tensor], str], Tensor] = "sum",
    ) -> None:
        super().__init__()
        if isinstance(aggregate, str):
            require_one_of("aggregate", aggregate, *CROSS)
        self.mods = nn.ModuleDict({str(name): layer for name, layer in mods.items()})
        self._aggregate = aggregate
        for layer in self.mods.values():
            if callable(allow := getattr(layer, "set_allow_zero_in_degree", None)):
                allow(True)

    def forward(
        self,
        g: GraphLike,
        inputs: ByType | tuple[ByType, ByType],
        mod_args: Mapping[EdgeType, Sequence[Any]] | None = None,
        mod_kwargs: Mapping[EdgeType, Mapping[str, Any]] | None = None,
    ) -> dict[str, Tensor]:
        """`mod_args` and `mod_kwargs` have more arguments for a layer, by its relation's name."""
        graph: Any = g
        sources, targets = inputs if isinstance(inputs, tuple) else (inputs, inputs)
        found: dict[str, list[Tensor]] = {}
        for name in graph.canonical_etypes:
            src, etype, dst = name
            if isinstance(graph, Graph) and graph.is_block:
                src, dst = src.removesuffix("_src"), dst.removesuffix("_dst")
            if src not in sources or dst not in targets:
                continue
            key = next((k for k in (str((src, etype, dst)), etype) if k in self.mods), None)
            if key is None:
                raise KeyError(f"there is no layer for the relation {name}")
            relation, rows = graph[name], targets[dst]
            if graph.is_block and not isinstance(inputs, tuple):
                rows = rows[: relation.num_dst_nodes()]
            args, kwargs = (mod_args or {}).get(etype, ()), (mod_kwargs or {}).get(etype, {})
            out = self.mods[key](relation, (sources[src], rows), *args, **kwargs)
            found.setdefault(dst, []).append(out)
        how = self._aggregate
        return {
            ntype: CROSS[how](parts) if isinstance(how, str) else how(parts, ntype)
            for ntype, parts in sorted(found.items())
        }
