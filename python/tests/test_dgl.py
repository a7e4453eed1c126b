"""Against a live DGL, on the CPU."""

import pytest
import torch
from cases import error

import fusegraph

pytestmark = pytest.mark.dgl


@pytest.fixture
def dgl():
    import dgl

    return dgl


@pytest.mark.parametrize("block", [False, True], ids=["graph", "block"])
@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "DotGatConv"])
def test_a_layer_can_be_swapped(name, block, dgl):
    graph = dgl.add_self_loop(dgl.rand_graph(30, 100))
    if block:
        graph = dgl.to_block(dgl.in_subgraph(graph, [3, 9, 4]), [3, 9, 4])
    more = {} if name == "DotGatConv" else {"residual": True, "activation": torch.tanh}
    theirs, ours = (getattr(nn, name)(5, 4, 3, **more) for nn in (dgl.nn, fusegraph.nn))
    ours.load_state_dict(theirs.state_dict())
    # An optimizer's state refers to parameters by position.
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    x = torch.randn(graph.num_src_nodes(), 5)
    out, weights = theirs(graph, x, get_attention=True)
    assert error(ours(graph, x), out) < 1e-5
    assert error(ours(fusegraph.from_dgl(graph), x, get_attention=True)[1], weights) < 1e-5


def test_gat_takes_extra_axes(dgl):
    graph, x = dgl.add_self_loop(dgl.rand_graph(30, 100)), torch.randn(30, 2, 5)
    theirs, ours = dgl.nn.GATConv(5, 4, 3), fusegraph.nn.GATConv(5, 4, 3)
    ours.load_state_dict(theirs.state_dict())
    assert error(ours(graph, x), theirs(graph, x)) < 1e-5


def test_a_changed_dgl_graph_is_converted_again(dgl):
    graph, x = dgl.graph(([0], [1])), torch.ones(2)
    assert fusegraph.ops.copy_u_sum(graph, x).tolist() == [0, 1]
    graph.add_edges(1, 0)
    assert fusegraph.ops.copy_u_sum(graph, x).tolist() == [1, 1]


def test_from_dgl_then_save_then_dgl_loads_it(dgl, tmp_path):
    member = dgl.heterograph({("b", "x", "a"): ([0, 2], [1, 0]), ("a", "y", "a"): ([1], [0])})
    member.nodes["b"].data["h"] = torch.randn(3, 2)
    member.edges["x"].data["w"] = torch.randn(2)
    source = dgl.batch([member, member])
    graph = fusegraph.from_dgl(source)
    assert graph.batch_num_nodes("b").tolist() == [3, 3]
    assert graph.node_data("b")["h"].data_ptr() == source.nodes["b"].data["h"].data_ptr()
    with pytest.warns(UserWarning, match="batch"):
        fusegraph.save_graphs(tmp_path / "g.bin", graph)
    (loaded,), _ = dgl.load_graphs(str(tmp_path / "g.bin"))
    assert torch.equal(loaded.edges["x"].data["w"], source.edges["x"].data["w"])
    assert all(map(torch.equal, loaded.edges(etype="x"), source.edges(etype="x")))
