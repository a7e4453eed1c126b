"""The neighbour sampler, its loaders and the feature store."""

import pytest
import torch

import fusegraph
from fusegraph import ops
from fusegraph.sample import EdgeLoader, FeatureStore, NeighborSampler, NodeLoader

BUYS, SOLD = ("user", "buys", "item"), ("item", "sold", "user")


def ring(device="cpu"):
    src, dst = torch.randint(50, (2, 600), generator=torch.Generator().manual_seed(1)).to(device)
    return fusegraph.graph((src, dst), num_nodes=50)


def market():
    users, items = torch.randint(30, (200,)), torch.randint(20, (200,))
    edges = {BUYS: (users, items), SOLD: (items, users)}
    return fusegraph.heterograph(edges, {"user": 30, "item": 20})


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_blocks_hold_the_graphs_edges_and_are_the_same_on_every_device(device, replace, weighted):
    weights = torch.rand(600) * (torch.arange(600) % 3 > 0)
    options = {"replace": replace, "prob": weights if weighted else None}
    seeds, (src, dst) = torch.tensor([7, 3, 40]), ring().edges()
    want = NeighborSampler(ring(), [2, 3], device="cpu", **options).sample(seeds, seed=5)
    sampler = NeighborSampler(ring(device), [2, 3], device=device, **options)
    batch = sampler.sample(seeds.to(device), seed=5)
    assert batch.output_nodes.tolist() == [7, 3, 40]
    assert batch.input_nodes.device.type == device.type
    assert torch.equal(batch.dst_nodes(0), batch.src_nodes(1))
    for layer, (block, fanout) in enumerate(zip(batch.blocks, [2, 3], strict=True)):
        ids, (own_src, own_dst) = batch.edge_ids(layer).cpu(), block.edges()
        assert torch.equal(ids, want.edge_ids(layer))
        assert torch.equal(batch.src_nodes(layer).cpu()[own_src], src[ids])
        assert torch.equal(batch.dst_nodes(layer).cpu()[own_dst], dst[ids])
        assert block.is_block and block.in_degrees().max() == fanout
        assert not weighted or weights[ids].min() > 0


def test_all_edges_give_the_whole_graphs_outputs_and_gradients(device):
    graph, x = ring(), torch.randn(50, 4, device=device, requires_grad=True)
    layer = fusegraph.nn.GATConv(4, 3, 2).to(device)
    batch = NeighborSampler(graph, [-1, -1], device=device).sample([9, 2])
    got = layer(batch.blocks[1], ops.copy_u_mean(batch.blocks[0], x[batch.input_nodes]))
    want = layer(graph, ops.copy_u_mean(graph, x))[[9, 2]]
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), x) for out in (got, want)))


def test_relations_have_their_own_fanouts_and_weights(device):
    graph = market()
    graph.edge_data("buys")["kept"] = torch.arange(200) < 100
    fanouts = [{"buys": -1, SOLD: 1}]
    sampler = NeighborSampler(graph, fanouts, device=device, prob="kept")
    batch = sampler.sample({"item": torch.arange(20), "user": [4]})
    assert sorted(batch.edge_ids(0, "buys").tolist()) == list(range(100))
    assert batch.blocks[0].num_edges("sold") == 1
    assert batch.blocks[0]["sold"].num_dst_nodes() == 1
    assert batch.src_nodes(0, "user")[0] == 4


def test_an_edge_loader_hides_its_targets_and_their_reverses(device):
    graph = market()
    users, items = graph.edges(etype="buys")
    sampler = NeighborSampler(graph, [-1], device=device)
    loader = EdgeLoader(sampler, torch.arange(25), 10, etype="buys", negatives=2)
    for targets, batch in zip(torch.arange(25).split(10), loader, strict=True):
        src, dst = batch.positive.edges()
        assert torch.equal(batch.dst_nodes(0, "user").cpu()[src], users[targets])
        assert torch.equal(batch.dst_nodes(0, "item").cpu()[dst], items[targets])
        assert batch.negative.num_edges() == 2 * len(targets)
        for name in ("buys", "sold"):
            assert not torch.isin(batch.edge_ids(0, name).cpu(), targets).any()


def test_a_node_loader_visits_each_node_once_and_repeats_with_its_seed(device):
    sampler = NeighborSampler(ring(), [2], device=device)

    def epochs(**options):
        loader = NodeLoader(sampler, torch.arange(50), 16, shuffle=True, **options)
        passes = [[(b.output_nodes.tolist(), b.edge_ids(0).tolist()) for b in loader] for _ in "ab"]
        assert len(passes[0]) == len(loader)
        return passes

    first, second = epochs(seed=1)
    assert [first, second] == epochs(seed=1) and first != second
    assert sorted(node for nodes, _ in first for node in nodes) == list(range(50))
    assert [len(nodes) for nodes, _ in epochs(drop_last=True)[0]] == [16] * 3
    assert list(NodeLoader(sampler, [], 4)) == []


@pytest.mark.parametrize(("cache_bytes", "cached"), [(None, 50), (0, 0), (200 + 10 * 24, 10)])
def test_a_store_gathers_the_input_rows(device, cache_bytes, cached):
    graph, rows = ring(), torch.randn(50, 2, 3)
    store = FeatureStore(rows, device=device, cache_bytes=cache_bytes, uses=graph.out_degrees())
    assert store.cached_rows == (cached if device.type == "cuda" else 50)
    for place in (device, "cpu"):
        batch = NeighborSampler(graph, [3], device=place).sample([1, 2, 3])
        assert torch.equal(store.inputs(batch), rows[batch.input_nodes.cpu()].to(device))


def test_bad_input_names_its_cause(device):
    def sampler(fanouts=(2,), graph=None, **options):
        return NeighborSampler(graph or ring(), fanouts, device=device, **options)

    cases = [
        (ValueError, "node 3 is given twice", lambda: sampler().sample([3, 1, 3])),
        (ValueError, "node 50 is out of range", lambda: sampler().sample([50])),
        (ValueError, "-1 at position 0", lambda: sampler().sample([-1])),
        (TypeError, "must be integers", lambda: sampler().sample([0.5])),
        (ValueError, "edge 600 is out of range", lambda: sampler().sample_edges([600])),
        (ValueError, "has weight -1", lambda: sampler(prob=-torch.ones(600))),
        (ValueError, "each of 600 edges", lambda: sampler(prob=torch.ones(5))),
        (KeyError, "edge feature 'p'", lambda: sampler(prob="p")),
        (ValueError, "not -2", lambda: sampler([-2])),
        (ValueError, "at least one layer", lambda: sampler([])),
        (ValueError, "no fan-out for", lambda: sampler([{"buys": 1}], market())),
        (ValueError, "name one", lambda: sampler(graph=market()).sample([0])),
        (IndexError, "no layer 1", lambda: sampler().sample([0]).src_nodes(1)),
        (ValueError, "batch size", lambda: NodeLoader(sampler(), [0], 0)),
        (
            ValueError,
            "has 7 rows",
            lambda: FeatureStore(torch.ones(7), device=device).inputs(sampler().sample([0])),
        ),
    ]
    for kind, cause, action in cases:
        with pytest.raises(kind, match=cause):
            action()
