"""Save distributed checkpoints from two real processes that talk over loopback.

Run as `python distributed_run.py FOLDER`. Each checkpoint gets a subfolder, and `NAME.pt` holds
the tensors as torch's own reader joins them.
"""

import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok_embeddings, self.output = nn.Embedding(101, 7), nn.Linear(7, 101)

    def forward(self, ids):
        return self.output(self.tok_embeddings(ids))


def save_trained(folder, mesh):
    model = fully_shard(Model(), mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.arange(50)).sum().backward()
    optimizer.step()
    weights, state = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state, "step": 1}, checkpoint_id=folder / "fsdp")


def save_placed(folder, mesh):
    def placed(placement, *shape, dtype=torch.float32):
        return distribute_tensor(torch.randn(*shape).to(dtype), mesh, [placement])

    tensors = {
        "tok_embeddings.weight": placed(Shard(1), 101, 7, dtype=torch.bfloat16),
        "output.weight": placed(Shard(0), 101, 7),
        "replicated": placed(Replicate(), 4, 3),
        "bias": placed(Shard(0), 9),
        "one_row": placed(Shard(0), 1, 5),
        "positions": placed(Shard(1), 1, 9, 4),
        "kernel_by_rows": placed(Shard(0), 3, 2, 4, 4),
        "kernel_by_height": placed(Shard(2), 3, 2, 4, 4),
    }
    dcp.save(tensors, checkpoint_id=folder / "placed")
    dcp.save(tensors, checkpoint_id=folder / "index_per_rank", use_collectives=False)
    writers = {
        "file_per_chunk": lambda path: dcp.FileSystemWriter(path, single_file_per_rank=False),
        "safetensors_inside": lambda path: dcp.FileSystemWriter(
            path, serialization_format=SerializationFormat.SAFETENSORS
        ),
        "hugging_face": lambda path: dcp.HuggingFaceStorageWriter(str(path), save_distributed=True),
    }
    for name, writer in writers.items():
        dcp.save(tensors, storage_writer=writer(folder / name))


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    save_trained(folder, mesh)
    save_placed(folder, mesh)
    dist.destroy_process_group()


if __name__ == "__main__":
    target = Path(sys.argv[1])
    # Forked, so that torch is imported once.
    torch.multiprocessing.start_processes(work, (target,), 2, start_method="fork")
    for saved in ("fsdp", "placed"):
        dcp_to_torch_save(target / saved, target / f"{saved}.pt")
