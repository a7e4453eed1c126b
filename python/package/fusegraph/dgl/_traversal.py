"""Orders of nodes and edges, as tuples of frontiers on the host, and passing messages in them."""

from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from ._errors import DGLError
from ._graph import DGLGraph
from ._topology import Topology, first_seen, renumbered

Frontiers = tuple[Tensor, ...]
FORWARD, REVERSE, NONTREE = range(3)


def _on_host(graph: DGLGraph, source: Any = ()) -> tuple[Topology, Tensor]:
    if not graph.is_homogeneous:
        raise DGLError("Traversal is supported on homogeneous graphs only.")
    ids = torch.as_tensor(source).to(graph.device, graph.idtype)
    topology, cpu = graph._topology, torch.device("cpu")
    moved = topology if graph.device == cpu else topology.moved(graph.idtype, cpu)
    return moved, graph._ids(False, 0, ids, "source").cpu()


def _step(topology: Topology, reverse: bool, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The edges that leave the nodes, and where they lead."""
    edges = topology.incident(0, int(reverse), nodes)[0]
    return edges, topology.ends(0)[not reverse][edges]


def _breadth_first(graph: DGLGraph, source: Any, reverse: bool) -> tuple[Frontiers, Frontiers]:
    topology, nodes = _on_host(graph, source)
    seen, levels, links = torch.zeros(graph.num_nodes(), dtype=torch.bool, device="cpu"), [], []
    while len(nodes):
        seen[nodes] = True
        levels.append(nodes.to(graph.idtype))
        edges, ends = _step(topology, reverse, nodes)
        edges, ends = edges[~seen[ends]], ends[~seen[ends]]
        nodes = first_seen(ends)
        places, positions = (
            renumbered(ends, nodes, len(seen)),
            torch.arange(len(ends), device="cpu"),
        )
        first = torch.full_like(nodes, len(ends)).scatter_reduce(0, places, positions, "amin")
        links.append(edges[first].to(graph.idtype))
    return tuple(levels), tuple(links[:-1])


def bfs_nodes_generator(graph: DGLGraph, source: Any, reverse: bool = False) -> Frontiers:
    """The nodes at each distance from `source`."""
    return _breadth_first(graph, source, reverse)[0]


def bfs_edges_generator(graph: DGLGraph, source: Any, reverse: bool = False) -> Frontiers:
    """The edges by which those nodes are first reached."""
    return _breadth_first(graph, source, reverse)[1]


def topological_nodes_generator(graph: DGLGraph, reverse: bool = False) -> Frontiers:
    """Each frontier has the nodes whose predecessors are all in earlier ones."""
    topology, levels = _on_host(graph)[0], []
    waiting = topology.degrees(0, int(not reverse))
    nodes = (waiting == 0).nonzero().squeeze(1)
    while len(nodes):
        levels.append(nodes.to(graph.idtype))
        ends = _step(topology, reverse, nodes)[1]
        waiting.index_add_(0, ends, torch.full_like(ends, -1))
        nodes = first_seen(ends[waiting[ends] == 0].flip(0)).flip(0)
    if sum(map(len, levels)) < graph.num_nodes():
        raise DGLError("Error in topological traversal: loop detected in the given graph.")
    return tuple(levels)


def dfs_labeled_edges_generator(
    graph: DGLGraph,
    source: Any,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    return_labels: bool = True,
) -> Any:
    """Frontier `i` has step `i` of a depth-first search from each source. An edge's label is 0
    on the way down, 1 on the way back, and 2 if it leads to a node that was seen."""
    topology, roots = _on_host(graph, source)
    starts, order = (own.tolist() for own in topology.adjacency(0, int(reverse)))
    ends, wanted = (
        topology.ends(0)[not reverse].tolist(),
        (True, has_reverse_edge, has_nontree_edge),
    )

    def search(root: int) -> list[tuple[int, int]]:
        seen, steps, path = {root}, [], [(-1, iter(order[starts[root] : starts[root + 1]]))]
        while path:
            edge = next(path[-1][1], None)
            if edge is None:
                steps.append((path.pop()[0], REVERSE))
            elif (node := ends[edge]) in seen:
                steps.append((edge, NONTREE))
            else:
                seen.add(node)
                steps.append((edge, FORWARD))
                path.append((edge, iter(order[starts[node] : starts[node + 1]])))
        return [own for own in steps[:-1] if wanted[own[1]]]

    merged = [
        torch.tensor([own for own in steps if own is not None], device="cpu")
        for steps in zip_longest(*map(search, roots.tolist()))
    ]
    edges = tuple(own[:, 0].to(graph.idtype) for own in merged)
    return (edges, tuple(own[:, 1] for own in merged)) if return_labels else edges


def dfs_edges_generator(graph: DGLGraph, source: Any, reverse: bool = False) -> Frontiers:
    """The edges on the way down."""
    return dfs_labeled_edges_generator(graph, source, reverse, return_labels=False)


def prop_nodes(
    graph: DGLGraph,
    nodes_generator: Any,
    message_func: Any,
    reduce_func: Any,
    apply_node_func: Any = None,
) -> None:
    """`pull` for each frontier in turn."""
    frontiers = (_placed(graph, own) for own in nodes_generator)
    graph.prop_nodes(frontiers, message_func, reduce_func, apply_node_func)


def prop_edges(
    graph: DGLGraph,
    edges_generator: Any,
    message_func: Any,
    reduce_func: Any,
    apply_node_func: Any = None,
) -> None:
    """`send_and_recv` for each frontier in turn."""
    frontiers = (_placed(graph, own) for own in edges_generator)
    graph.prop_edges(frontiers, message_func, reduce_func, apply_node_func)


def _placed(graph: DGLGraph, ids: Any) -> Any:
    return ids.to(graph.device) if isinstance(ids, Tensor) else ids


def prop_nodes_bfs(
    graph: DGLGraph,
    source: Any,
    message_func: Any,
    reduce_func: Any,
    reverse: bool = False,
    apply_node_func: Any = None,
) -> None:
    """`prop_nodes` over `bfs_nodes_generator`."""
    frontiers = bfs_nodes_generator(graph, source, reverse)
    prop_nodes(graph, frontiers, message_func, reduce_func, apply_node_func)


def prop_nodes_topo(
    graph: DGLGraph,
    message_func: Any,
    reduce_func: Any,
    reverse: bool = False,
    apply_node_func: Any = None,
) -> None:
    """`prop_nodes` over `topological_nodes_generator`."""
    frontiers = topological_nodes_generator(graph, reverse)
    prop_nodes(graph, frontiers, message_func, reduce_func, apply_node_func)


def prop_edges_dfs(
    graph: DGLGraph,
    source: Any,
    message_func: Any,
    reduce_func: Any,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    apply_node_func: Any = None,
) -> None:
    """`prop_edges` over `dfs_labeled_edges_generator`."""
    options = (reverse, has_reverse_edge, has_nontree_edge, False)
    frontiers = dfs_labeled_edges_generator(graph, source, *options)
    prop_edges(graph, frontiers, message_func, reduce_func, apply_node_func)
