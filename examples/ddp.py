"""Trains a small model with DDP over uet: torchrun --nproc-per-node 2 examples/ddp.py"""

import torch
import torch.distributed as dist
from torch import nn


def main() -> None:
    dist.init_process_group("uet")
    torch.manual_seed(dist.get_rank())
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 1))
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(201):
        inputs = torch.randn(128, 8)
        loss = nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
