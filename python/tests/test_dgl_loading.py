"""Samplers, loaders and batches of `fusegraph.dgl`, whose draws cannot be compared with DGL's."""

import pytest
import torch
from torch.testing import assert_close

from fusegraph import dgl
from fusegraph.dgl import dataloading, sampling


@pytest.fixture
def g(device):
    own = dgl.add_reverse_edges(dgl.rand_graph(40, 300), exclude_self=False)
    own.ndata["h"], own.edata["p"] = torch.randn(40, 2), (torch.arange(600) % 3).float()
    return own.to(device)


def assert_from(g, block):
    src, dst = block.edges()
    ends = block.srcdata[dgl.NID][src], block.dstdata[dgl.NID][dst]
    assert_close(ends, g.find_edges(block.edata[dgl.EID].to(g.device)), check_device=False)
    assert_close(block.srcdata["h"].cpu(), g.ndata["h"].cpu()[block.srcdata[dgl.NID].cpu()])
    assert_close(block.srcdata[dgl.NID][: block.num_dst_nodes()], block.dstdata[dgl.NID])


def test_a_loader_gives_each_node_once_with_blocks_of_the_graph(g):
    sampler = dataloading.NeighborSampler([3, 2], prob="p")
    loader = dataloading.DataLoader(
        g, range(30), sampler, batch_size=8, shuffle=True, num_workers=2
    )
    batches = list(loader)
    assert len(batches) == len(loader) == 4
    assert sorted(torch.cat([own[1] for own in batches]).tolist()) == list(range(30))
    for inputs, outputs, blocks in batches:
        assert_close((inputs, outputs), (blocks[0].srcdata[dgl.NID], blocks[1].dstdata[dgl.NID]))
        for block, most in zip(blocks, (3, 2)):
            assert_from(g, block)
            assert block.in_degrees().max() == most and block.edata["p"].all()


@pytest.mark.cuda
@pytest.mark.parametrize("use_uva", [False, True])
def test_a_graph_on_the_host_gives_blocks_on_the_gpu(g, use_uva):
    sampler, g = dataloading.NeighborSampler([3], prob="p"), g.cpu()
    for _, _, (block,) in dataloading.DataLoader(
        g, range(9), sampler, "cuda", batch_size=5, use_uva=use_uva
    ):
        assert_from(g, block)
        assert dgl.ops.copy_u_sum(block, block.srcdata["h"]).is_cuda


def test_blocks_for_edges_hold_neither_them_nor_their_reverses(g):
    turned = torch.arange(600, device=g.device).roll(300)
    sampler = dataloading.as_edge_prediction_sampler(
        dataloading.NeighborSampler([5]), "reverse_id", turned, None, dataloading.Uniform(3)
    )
    for _, targets, negatives, (block,) in dataloading.DataLoader(
        g, range(20), sampler, batch_size=10
    ):
        ids = targets.edata[dgl.EID]
        assert_close(
            tuple(targets.ndata[dgl.NID][own] for own in targets.edges()), g.find_edges(ids)
        )
        assert (negatives.num_edges(), negatives.num_nodes()) == (30, block.num_dst_nodes())
        assert not torch.isin(block.edata[dgl.EID], torch.cat([ids, turned[ids]])).any()
        assert_from(g, block)


def test_a_seed_fixes_the_draws_and_changed_weights_show(g, monkeypatch):
    monkeypatch.setattr(dgl.random, "_seeded", [])

    def draw(seed, **options):
        dgl.seed(seed)
        return sampling.sample_neighbors(g, [1, 2, 1], 2, **options)

    assert_close(draw(1).edata[dgl.EID], draw(1).edata[dgl.EID])
    assert draw(1).edata[dgl.EID].tolist() != draw(2).edata[dgl.EID].tolist()
    assert draw(1, edge_dir="out").out_degrees([1, 2]).tolist() == [4, 2]
    assert draw(1, prob="p").edata["p"].all()
    g.edata["p"].copy_(g.edata["p"] == 0)
    assert not (draw(1, prob="p").edata[dgl.EID] % 3).any()


def test_walks_follow_edges_in_proportion_to_their_weights(device):
    g = dgl.graph(([0, 0, 0, 1], [1, 2, 3, 0])).to(device)
    g.edata["p"] = torch.tensor([3.0, 1.0, 0.0, 1.0], device=device)
    traces, edges, _ = sampling.random_walk(g, [0] * 2000, length=2, prob="p", return_eids=True)
    assert {*map(tuple, torch.cat([traces, edges], 1).tolist())} == {
        (0, 1, 0, 0, 3),
        (0, 2, -1, 1, -1),
    }
    assert 0.7 < (traces[:, 1] == 1).float().mean() < 0.8


def test_negative_edges_are_distinct_and_absent(g):
    src, dst = g.global_uniform_negative_sampling(100)
    assert len(set(zip(src.tolist(), dst.tolist()))) == 100
    assert not (g.has_edges_between(src, dst) | (src == dst)).any()


def test_self_loops_keep_each_node_in_its_member(device):
    members = [dgl.rand_graph(count, 4).to(device) for count in (3, 5)]
    g = dgl.add_self_loop(dgl.batch(members))
    g.edata["one"] = torch.ones(g.num_edges(), device=device)
    assert dgl.sum_edges(g, "one").tolist() == g.batch_num_edges().tolist() == [7, 9]
    assert_close(
        [own.edges() for own in dgl.unbatch(g)], [dgl.add_self_loop(m).edges() for m in members]
    )


def test_workers_hand_over_batches():
    graphs = [dgl.rand_graph(count, 4) for count in range(3, 9)]
    for g in graphs:
        g.ndata["h"] = torch.ones(g.num_nodes())
    loader = dataloading.GraphDataLoader(list(enumerate(graphs)), batch_size=4, num_workers=1)
    found = [(ids + 3 - dgl.sum_nodes(g, "h")).tolist() for ids, g in loader]
    assert found == [[0] * 4, [0] * 2]


def test_metapath2vec_learns(device):
    ends = torch.arange(12), torch.arange(12) // 3
    g = dgl.heterograph({("a", "to", "b"): ends, ("b", "back", "a"): ends[::-1]})
    model = dgl.nn.MetaPath2Vec(g, ["to", "back"], 2, 8, 2, sparse=False).to(device)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.05), []
    for _ in range(40):
        losses.append(model(*(own.to(device) for own in model.sample(range(12)))))
        optimizer.zero_grad(), losses[-1].backward(), optimizer.step()
    assert losses[-1] < 0.75 * losses[0]
