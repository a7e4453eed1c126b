"""A GAT trained in DGL gives the same logits through the `serve` example."""

import os
import subprocess
from pathlib import Path

import dgl
import torch
from safetensors.torch import load_file


class Gat(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = [dgl.nn.GATConv(1433, 8, 8, 0.6, 0.6), dgl.nn.GATConv(64, 7, 1, 0.6, 0.6)]
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, graph):
        hidden = torch.nn.functional.elu(self.layers[0](graph, graph.ndata["feat"])).flatten(1)
        return self.layers[1](graph, hidden).mean(1)


def test_logits_match(tmp_path):
    binary = Path(os.environ["FUSEGRAPH_BIN"]).resolve()
    cora = Path(__file__).parents[2] / "datasets/cora.bin.gz"
    subprocess.run([binary, "convert", cora, tmp_path / "cora.bin"], check=True)
    graph = dgl.add_self_loop(dgl.load_graphs(str(tmp_path / "cora.bin"))[0][0])
    torch.manual_seed(0)
    model = Gat()
    adam = torch.optim.Adam(model.parameters(), 0.01)
    train = graph.ndata["train_mask"].bool()
    for _ in range(50):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(
            model(graph)[train], graph.ndata["label"][train]
        ).backward()
        adam.step()

    files = [tmp_path / name for name in ("gat.pt", "graph.bin", "logits.safetensors")]
    torch.save(model.state_dict(), files[0])
    dgl.save_graphs(str(files[1]), [graph])
    subprocess.run([binary.parent / "examples/serve", *files], check=True)
    assert (load_file(files[2])["logits"] - model.eval()(graph)).abs().max() < 1e-5
