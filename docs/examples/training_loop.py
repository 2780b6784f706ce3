"""Deep clustering of handwritten digits, scored on the device as it trains.

python docs/examples/training_loop.py
torchrun --nproc-per-node=2 docs/examples/training_loop.py
"""

import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

import xmetrics as xm

rank, n_ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
on_gpu = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu")
if on_gpu:
    torch.cuda.set_device(device)

torch.manual_seed(0)
pixels, digits = (torch.tensor(x, device=device) for x in load_digits(return_X_y=True))
pixels = pixels.float() / 8 - 1
neighbours = torch.cdist(pixels, pixels).topk(11, largest=False).indices[:, 1:]
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10), nn.Softmax(-1)).to(device)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
if n_ranks > 1:
    # After the optimizer, which imports modules that would hold on to the group for good.
    dist.init_process_group("nccl" if on_gpu else "gloo")
    model = nn.parallel.DistributedDataParallel(model)

table = xm.Contingency(n_classes=10, n_clusters=10)  # declared sizes: no GPU synchronisation
for epoch in range(1, 31):
    table.reset()
    for batch in torch.randperm(len(pixels), device=device)[rank::n_ranks].tensor_split(8):
        partners = neighbours[batch, torch.randint_like(batch, 10)]
        own, other = model(pixels[torch.stack([batch, partners])])
        # Neighbours should agree, and all clusters be used. The digits play no part in this.
        usage = own.mean(0)
        loss = -(own * other).sum(1).log().mean() + 3 * (usage * usage.log()).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        table.update(digits[batch], own, cluster_axis=1)
    if epoch % 10 == 0:
        pooled = table.all_reduce()
        scores = {
            name: round(float(x), 3) for name, x in pooled.scores(["acc", "nmi", "ari"]).items()
        }
        n_samples = int(pooled.counts.sum())
        if rank == 0:
            print(f"epoch {epoch}, {n_ranks} process(es), {n_samples} samples: {scores}")

if n_ranks > 1:
    del model  # it holds the group too, and gloo threads that outlive Python abort the process
    dist.destroy_process_group()
