"""Small helpers and seldom-used layers of `fusegraph.dgl`, against real DGL."""

import copy
import pickle

import numpy
import pytest
import torch
from test_dgl_calls import assert_same, plain
from test_dgl_names import dgl, points, simple, typed, unordered  # noqa: F401

import fusegraph.dgl as ours

pytestmark = pytest.mark.dgl


def utils(own):
    return getattr(own.data, "utils", own.data)


def changed(change, make=simple):
    def case(own):
        g = make(own)
        change(own, g)
        return g

    return case


def tree(own):
    g = own.graph(([0, 0, 1, 1], [1, 2, 3, 4]))
    g.ndata["h"] = torch.arange(5.0)[:, None] + 1
    return g


def summing(own):
    return own.function.copy_u("h", "m"), own.function.sum("m", "h")


def resized(own, g):
    g.set_batch_num_nodes(torch.tensor([3, 2]))
    g.set_batch_num_edges(torch.tensor([3, 1]))


def with_ones(own, g):
    g.set_e_initializer(lambda shape, dtype, *_: torch.ones(shape, dtype=dtype))
    g.add_edges([0], [1])


def with_frames(own, g):
    nodes = own.utils.extract_node_subframes(g, [torch.arange(7).flip(0)])
    edges = own.utils.extract_edge_subframes(g, [torch.arange(g.num_edges()).flip(0)])
    own.utils.set_new_frames(g, node_frames=nodes, edge_frames=edges)


def with_sizes(own, g):
    g.apply_edges(lambda edges: {"n": edges.data["w"] * edges.batch_size()})
    g.apply_nodes(lambda nodes: {"n": nodes.data["h"] * nodes.batch_size()})


def typed_fields(own):
    g = typed(own)
    del g.ndata["h"]
    return g


def embedded(own):
    layer = own.nn.HeteroEmbedding({"a": 3, ("a", "x", "b"): 2}, 4)
    layer.reset_parameters()
    for weight in layer.parameters():
        weight.data = torch.arange(float(weight.numel())).view_as(weight)
    found = layer({"a": torch.tensor([2, 0]), ("a", "x", "b"): torch.tensor([1])})
    return found, layer.weight, list(layer.state_dict())


def chained(own):
    class Twice(torch.nn.Module):
        def forward(self, g, x):
            return x * g.num_nodes()

    layers = own.nn.Sequential(Twice(), Twice())
    return layers(simple(own), torch.ones(2)), layers([simple(own), tree(own)], torch.ones(2))


def selected(own):
    module, ids = getattr(own.nn, "utils", own.nn), torch.tensor([2, 0])
    weights = points(12).view(4, 3, 3)
    return [
        *(module.matmul_maybe_select(x, points(3)) for x in (ids, points(2))),
        *(module.bmm_maybe_select(x, weights, torch.tensor([3, 1])) for x in (ids, points(2))),
    ]


def sparse(own):
    matrix = own.sparse.from_csc(
        torch.tensor([0, 1, 3]), torch.tensor([2, 0, 1]), torch.tensor([1.0, 2.0, 3.0])
    )
    return [
        matrix.to_dense(),
        (matrix**2).to_dense(),
        matrix.to(dtype=torch.float64).cpu().to_dense(),
        matrix.indices(),
        matrix.csc()[:2],
        matrix.has_duplicate(),
    ]


def absent_pairs(own):
    g = simple(own)
    sampler = getattr(own.dataloading, "negative_sampler", own.dataloading).GlobalUniform(2)
    src, dst = sampler(g, torch.arange(3))
    return 0 < len(src) <= 6, bool(g.has_edges_between(src, dst).any())


CASES = {
    "rand_bipartite": lambda own: [
        (g.canonical_etypes, g.num_nodes("v"), g.num_edges(), g.is_multigraph)
        for g in [own.rand_bipartite("u", "e", "v", 3, 4, 9)]
    ],
    "set_batch_sizes": changed(resized, tree),
    "set_e_initializer": changed(with_ones),
    "subframes": changed(with_frames),
    "batch_size": changed(with_sizes),
    "typed_fields": typed_fields,
    "formats": lambda own: simple(own).formats("csr").formats()["created"],
    "prop_edges": changed(lambda own, g: g.prop_edges([[0, 1], [2, 3]], *summing(own)), tree),
    "prop_nodes_bfs": changed(lambda own, g: own.prop_nodes_bfs(g, 0, *summing(own)), tree),
    "prop_edges_dfs": changed(lambda own, g: own.prop_edges_dfs(g, 0, *summing(own)), tree),
    "adjacency_matrix": lambda own: simple(own).adjacency_matrix().to_dense(),
    "topk_edges": lambda own: own.topk_edges(
        changed(lambda _, g: g.edata.update(x=points(g.num_edges())))(own), "x", 2, sortby=0
    ),
    "to_simple_graph": lambda own: unordered(own.to_simple_graph(own.graph(([0, 0], [1, 1])))),
    "copied_batch": lambda own: [
        again(own.batch([simple(own), simple(own)]))
        for again in (copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)))
    ],
    "backend": lambda own: own.backend.unique(own.backend.tensor([2, 1, 2])),
    "masks": lambda own: utils(own).generate_mask_tensor(utils(own).idx2mask(numpy.array([1]), 3)),
    "GlobalUniform": absent_pairs,
    "HeteroEmbedding": embedded,
    "Sequential": chained,
    "maybe_select": selected,
    "KNNGraph": lambda own: unordered(own.nn.KNNGraph(2)(points(6))),
    "SegmentedKNNGraph": lambda own: unordered(own.nn.SegmentedKNNGraph(2)(points(6), [2, 4])),
    "RadiusGraph": lambda own: unordered(own.nn.RadiusGraph(2.0)(points(6))),
    "copy_u": lambda own: own.ops.copy_u(simple(own), points(7)),
    "pack_traces": lambda own: own.sampling.pack_traces(
        torch.tensor([[0, 1, -1], [2, 0, 1]]), torch.tensor([0, 1, 0])
    ),
    "sparse": sparse,
    "KHopGraph": lambda own: unordered(own.KHopGraph(2)(simple(own))),
    "DropEdge": lambda own: [own.DropEdge(p)(simple(own)) for p in (0, 1)],
    "DropNode": lambda own: [own.DropNode(p)(simple(own)) for p in (0, 1)],
    "FeatMask": lambda own: [own.FeatMask(p, ["h"])(simple(own)) for p in (0, 1)],
}


@pytest.mark.parametrize("name", CASES)
def test_a_result_is_dgls(name, dgl):  # noqa: F811
    wanted = plain(CASES[name](dgl))
    assert_same(plain(CASES[name](ours)), wanted, name)


def test_dgls_labels_and_info_are_read(dgl, tmp_path):  # noqa: F811
    graphs, info = str(tmp_path / "g.bin"), str(tmp_path / "info.pkl")
    dgl.save_graphs(graphs, [simple(dgl)], {"y": torch.ones(1)})
    assert ours.data.load_labels(graphs)["y"].tolist() == [1.0]
    ours.data.save_info(info, {"classes": 3})
    assert ours.data.load_info(info) == dgl.data.utils.load_info(info) == {"classes": 3}
