"""The kNN accuracy of a small encoder on held-out digits, measured as it trains.

python docs/examples/online_knn.py
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

from xmetrics.torchmetrics import InternalScore

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
pixels, digits = (torch.tensor(x, device=device) for x in load_digits(return_X_y=True))
pixels = pixels.float() / 8 - 1
training_rows, held_out_rows = torch.randperm(len(pixels), device=device).tensor_split([1400])
encoder = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)).to(device)
classifier = nn.Linear(8, 10).to(device)
optimizer = torch.optim.Adam([*encoder.parameters(), *classifier.parameters()], 3e-3)

# With one metric, the two scores share a search.
metric = InternalScore(["knn_accuracy", "map_at_r"], metric="cosine").to(device)
for epoch in range(1, 11):
    metric.reset()
    for batch in training_rows[torch.randperm(len(training_rows), device=device)].split(100):
        embeddings = encoder(pixels[batch])
        loss = nn.functional.cross_entropy(classifier(embeddings), digits[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        metric.update(embeddings, digits[batch])  # the references need no second pass
    with torch.no_grad():
        metric.update(encoder(pixels[held_out_rows]), digits[held_out_rows], is_query=True)
    scores = ", ".join(f"{name} {value:.3f}" for name, value in metric.compute().items())
    print(f"epoch {epoch}: {scores}")
