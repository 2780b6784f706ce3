"""A scIB-style table for several embeddings of simulated cells, from one search each.

python docs/examples/integration_table.py
"""

import numpy as np

import xmetrics as xm

rng = np.random.default_rng(0)
n_cells, n_features = 3000, 20
cell_types, batches = rng.integers(6, size=n_cells), rng.integers(3, size=n_cells)
biology = rng.normal(size=(6, n_features))[cell_types] + rng.normal(size=(n_cells, n_features))
measured = biology + rng.normal(size=(3, n_features))[batches]
batch_means = np.stack([measured[batches == batch].mean(0) for batch in range(3)])
embeddings = {
    "uncorrected": measured,
    "centred": measured - batch_means[batches],
    "shuffled": rng.permutation(measured),  # mixes the batches, but also the cell types
}

batch_scores, type_scores = ["ilisi", "kbet"], ["clisi", "graph_connectivity", "neighbor_purity"]
columns, totals = [*batch_scores, *type_scores, "total"], {}
print(" " * 11, *(f"{name:>5}" for name in columns), sep="  ")
for name, X in embeddings.items():
    neighbors = xm.find_neighbors(X, 89)  # LISI needs the most; the others take the first columns
    mixing = [*xm.evaluate_internal(neighbors, batches, batch_scores).values()]
    conservation = [*xm.evaluate_internal(neighbors, cell_types, type_scores).values()]
    totals[name] = 0.4 * np.mean(mixing) + 0.6 * np.mean(conservation)
    row = zip([*mixing, *conservation, totals[name]], columns, strict=True)
    print(f"{name:11}", *(f"{value:{len(column)}.3f}" for value, column in row), sep="  ")
print("best:", max(totals, key=totals.get))
