"""`import dgl` under `fusegraph.dgl`. Each program has a process without real DGL."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/from-dgl.md").read_text()


def run(folder, program, *options):
    (folder / "train.py").write_text(textwrap.dedent(program))
    paths = [
        os.path.abspath(own) for own in os.environ.get("PYTHONPATH", "").split(os.pathsep) if own
    ]
    command = [
        sys.executable,
        "-m",
        "fusegraph.dgl",
        *options,
        str(folder / "train.py"),
        "--lr",
        "2",
    ]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=env)


def test_a_program_runs_with_its_arguments_its_folder_and_new_processes(tmp_path):
    (tmp_path / "beside.py").write_text("from dgl.function import copy_u")
    program = """
        import multiprocessing, sys
        import beside, dgl, torch

        def degrees(g):
            return dgl.reverse(g).in_degrees().tolist()

        if __name__ == "__main__":
            g = dgl.graph(([0, 0], [1, 2]))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(sys.argv[1:], dgl.__version__, pool.apply_async(degrees, [g]).get(60))
            g.ndata["h"] = torch.ones(3)
            g.update_all(beside.copy_u("h", "m"), lambda n: {"h": n.mailbox["m"][:, 0]})
    """
    done = run(tmp_path, program, "--strict", "--report")
    assert done.stdout == "['--lr', '2'] 2.1.0 [2, 0, 0]\n", done.stderr
    assert done.returncode == 1
    assert re.search(r"train.py:\d+\)  not fused: .*UnfusedError", done.stderr, re.DOTALL)


def test_the_page_is_true_and_every_module_and_name_can_be_imported(tmp_path):
    absent = re.findall(
        r"`(dgl[\w.]*)`", PAGE.partition("## Not supported")[2].partition("\n## ")[0]
    )
    program = f"""
        import importlib, pytest
        import dgl, fusegraph.dgl
        from dgl import *
        from dgl.nn.pytorch import *
        from dgl.heterograph import DGLBlock, DGLGraph
        from dgl.nn.pytorch.conv.cfconv import ShiftedSoftplus
        from dgl.nn.functional import edge_softmax
        from dgl.dataloading import DistDataLoader
        from dgl.distributed.constants import DEFAULT_ETYPE
        from dgl.nn.pytorch.conv.gatconv import expand_as_pair

        assert expand_as_pair is dgl.utils.expand_as_pair and DEFAULT_ETYPE == ("_N", "_E", "_N")
        assert DistDataLoader is dgl.distributed.DistDataLoader

        names = {{}}
        for block in {re.findall(r"```python(.*?)```", PAGE, re.DOTALL)}:
            exec(block, names)
        assert names["out"].shape == (3, 8) and all(own.fused for own in fusegraph.dgl.report())

        for module, listed in fusegraph.dgl._install._known().items():
            for name in listed:
                getattr(importlib.import_module(module), name)
        assert dgl.batch is batch and dgl.heterograph is heterograph
        assert dgl.ops.edge_softmax is edge_softmax
        assert dgl.nn.pytorch.conv.GATConv is dgl.nn.GATConv is GATConv is fusegraph.dgl.nn.GATConv
        assert not hasattr(dgl.function, "copy_src") and not hasattr(dgl, "contrib")
        for name in {absent}:
            if not isinstance(own := eval(name), type(dgl)):
                with pytest.raises(fusegraph.dgl.UnsupportedError, match=name.rpartition(".")[2]):
                    own()

        class Mine(dgl.graphbolt.DataLoader):
            pass

        with pytest.raises(NotImplementedError, match="graphbolt.*DataLoader is not supported"):
            Mine()
    """
    done = run(tmp_path, program)
    assert absent and done.returncode == 0, done.stderr


@pytest.mark.dgl
def test_installing_after_dgl_is_refused():
    import dgl  # noqa: F401

    import fusegraph.dgl

    with pytest.raises(RuntimeError, match="imported already"):
        fusegraph.dgl.install()
