"""Train a clustering head on handwritten digits, with negative mutual information as its loss."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import xmetrics as xm

torch.manual_seed(0)
pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
pixels = pixels.float() / 8 - 1
neighbours = torch.cdist(pixels, pixels).topk(11, largest=False).indices[:, 1:]
head = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10), nn.BatchNorm1d(10))
optimizer = torch.optim.Adam(head.parameters(), 1e-2)

for step in range(1, 301):
    batch = torch.randint(len(pixels), (512,))
    partners = neighbours[batch, torch.randint_like(batch, 10)]
    # The cluster of an image should tell that of its neighbour. The digits play no part in this.
    own, other = (head(pixels[index]).softmax(-1) for index in (batch, partners))
    loss = -xm.evaluate_soft(own, other, ["mi"])["mi"]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        scores = xm.evaluate(digits, head(pixels), ["accuracy", "perplexity"], cluster_axis=1)
        print(
            f"step {step}: loss {loss.item():.3f}",
            *(f"{name} {x:.3f}" for name, x in scores.items()),
        )
