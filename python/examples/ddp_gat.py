"""Trains a GAT to classify graphs, with DistributedDataParallel.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 ddp_gat.py

Each rank takes its share of every batch. Plain `python ddp_gat.py` trains alone, on the same
batches and so with the same gradients.
"""

import argparse
import os
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

import fusegraph
from fusegraph.nn import GATConv

NODES, COLOURS, BATCH = 24, 4, 48


class Gat(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = GATConv(COLOURS, 8, num_heads=4, residual=True, activation=F.elu)
        self.second = GATConv(32, 2, num_heads=1)

    def forward(self, graphs: fusegraph.Graph) -> Tensor:
        hidden = self.first(graphs, graphs.ndata["colour"]).flatten(1)
        return self.second(graphs, hidden).view(graphs.batch_size, NODES, 2).mean(1)


def draw_graph(label: int) -> fusegraph.Graph:
    """In class 1, most edges join nodes of one colour. In class 0, colour plays no part."""
    colour = torch.randint(COLOURS, (NODES,))
    chance = torch.where(colour[:, None] == colour, 0.6, 0.05) if label else 0.2
    edges = (torch.rand(NODES, NODES) < chance).nonzero().T
    graph = fusegraph.from_edge_index(edges, num_nodes=NODES)
    graph.ndata["colour"] = F.one_hot(colour, COLOURS).float()
    return graph


def sharded(model: nn.Module, device: torch.device) -> nn.Module:
    fsdp, meshes = (import_module(f"torch.distributed.{own}") for own in ("fsdp", "device_mesh"))
    mesh = meshes.init_device_mesh(device.type, (dist.get_world_size(),))
    for part in [*model.children(), model]:
        fsdp.fully_shard(part, mesh=mesh)
    return model


def whole(tensor: Any) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--fsdp", action="store_true", help="shard the weights; needs PyTorch 2.8")
    parser.add_argument("--compile", metavar="BACKEND", nargs="?", const="inductor")
    parser.add_argument("--save", metavar="FILE", help="write each step's loss and gradients")
    args = parser.parse_args()
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    if BATCH % ranks:
        parser.error(f"the number of ranks must divide the batch size, {BATCH}")
    device = torch.device(args.device)
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())

    torch.manual_seed(0)
    labels = torch.randint(2, (10 * BATCH,))
    graphs = [draw_graph(label) for label in labels.tolist()]
    model: Any = Gat().to(device)
    if ranks > 1:
        dist.init_process_group("gloo")
        model = sharded(model, device) if args.fsdp else DistributedDataParallel(model)
    if args.compile:
        model = torch.compile(model, backend=args.compile)
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9), []

    for step in range(args.steps):
        share = torch.randperm(len(graphs))[rank:BATCH:ranks]
        batch = fusegraph.batch([graphs[index] for index in share.tolist()]).to(device)
        loss = F.cross_entropy(model(batch), labels[share].to(device))
        optimizer.zero_grad()
        loss.backward()
        gradients = [whole(p.grad).flatten() for p in model.parameters() if p.grad is not None]
        history.append((loss.item(), torch.cat(gradients).cpu()))
        optimizer.step()
        if rank == 0 and step % 10 == 9:
            print(f"step {step + 1}: loss {loss.item():.4f}")

    if rank == 0 and args.save:
        torch.save(history, args.save)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
