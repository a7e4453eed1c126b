"""Seeded sequences of calls on a graph give what they give under real DGL.

FUSEGRAPH_SEQUENCES=N draws more of them, up to 1,750: DGL itself crashes on a later one.
"""

import os
import warnings
from collections.abc import Mapping

import pytest
import torch
from dgl_calls import CALLS, Draw, filled

import fusegraph.dgl as ours

pytestmark = pytest.mark.dgl
SEQUENCES, STEPS = int(os.environ.get("FUSEGRAPH_SEQUENCES", "150")), 12


def is_graph(own):
    return hasattr(own, "canonical_etypes")


def plain(own):
    """Everything that can be seen of a result."""
    if is_graph(own):
        names = own.ntypes
        if own.is_block:
            names = [f"SRC/{t}" for t in own.srctypes] + [f"DST/{t}" for t in own.dsttypes]
        flags = own.is_block, own.is_homogeneous, own.is_unibipartite, own.is_multigraph
        return {
            "types": (own.ntypes, own.srctypes, own.dsttypes, own.canonical_etypes, own.idtype),
            "flags": flags,
            "nodes": {t: (own.num_nodes(t), plain(own.nodes[t].data)) for t in names},
            "edges": {
                r: (own.edges("all", etype=r), plain(own.edges[r].data))
                for r in own.canonical_etypes
            },
            "batch": own.is_block
            or [own.batch_num_nodes(t).tolist() for t in names]
            + [own.batch_num_edges(r).tolist() for r in own.canonical_etypes],
        }
    if isinstance(own, Mapping):
        return {key: plain(item) for key, item in own.items()}
    return [plain(item) for item in own] if isinstance(own, list | tuple) else own


def assert_same(got, wanted, path):
    if isinstance(wanted, torch.Tensor):
        assert isinstance(got, torch.Tensor), path
        torch.testing.assert_close(got.clone(), wanted, msg=lambda text: f"{path}: {text}")
    elif isinstance(wanted, dict):
        assert got.keys() == wanted.keys(), path
        for key, own in wanted.items():
            assert_same(got[key], own, f"{path}.{key}")
    elif isinstance(wanted, list | tuple):
        assert len(got) == len(wanted), path
        for index, pair in enumerate(zip(got, wanted)):
            assert_same(*pair, f"{path}[{index}]")
    else:
        assert (type(got), got) == (type(wanted), wanted), path


def sequence(dgl, seed):
    """Gives the name of each call whose result was compared."""
    draw, done = Draw(seed), []
    make = draw.graph()
    theirs, mine = make(dgl), make(ours)
    for _ in range(STEPS):
        fill = filled(draw, mine)
        fill(dgl, theirs), fill(ours, mine)
        drawn = draw.choice(CALLS)
        if (run := drawn(draw, mine)) is None:
            continue
        path = f"seed {seed}, after {done}, {drawn.__name__}"
        try:
            wanted = run(dgl, theirs)
        except (dgl.DGLError, AssertionError, NotImplementedError) as error:
            if "batch_num_" in str(error):  # It has given its own batch sizes the wrong type.
                break
            with pytest.raises((ours.DGLError, NotImplementedError)):
                run(ours, mine)
                print(path, error)
            break
        except (TypeError, RuntimeError):  # DGL itself has failed, as on some empty graphs.
            break
        got = run(ours, mine)
        assert_same(plain(got), plain(wanted), path)
        assert_same(plain(mine), plain(theirs), f"{path}, the graph")
        done.append(drawn.__name__)
        if is_graph(wanted) and wanted.num_nodes() and wanted.num_edges() < 200:
            theirs, mine = wanted, got
    return done


def test_sequences_of_calls_agree_with_dgl():
    import dgl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        done = [name for seed in range(SEQUENCES) for name in sequence(dgl, seed)]
    assert set(done) == {own.__name__ for own in CALLS}
    assert len(done) > 5 * SEQUENCES
