"""Choose the number of clusters for the wine data without its labels, then check against them.

Give a file name to save the pictures there.
"""

import sys

import matplotlib.pyplot as plt
from sklearn.cluster import KMeans
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import xmetrics as xm
from xmetrics import plot

wine = load_wine()
X, cultivars = scale(wine.data), wine.target_names[wine.target]

labels = {k: KMeans(k, n_init=10, random_state=0).fit_predict(X) for k in range(2, 10)}
report = xm.compare(labels, ["silhouette", "calinski_harabasz", "davies_bouldin"], X=X)
best = report.best("silhouette")
agreement = xm.adjusted_rand_score(cultivars, labels[best])
print(f"{best} clusters; ARI against the cultivars {agreement:.3f}")
print(report, xm.cluster_report(X, labels[best]), sep="\n\n")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
plot.sweep(report, ax=left)
plot.silhouette(X, labels[best], ax=middle)
plot.contingency(cultivars, labels[best], ax=right)
if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=100)
