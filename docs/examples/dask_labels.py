"""Score labels that are spread over a cluster. Only tables travel between workers."""

import dask.array as da
from distributed import Client

import xmetrics as xm

if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        rng, size = da.random.default_rng(0), {"size": 20_000_000, "chunks": 2_000_000}
        true = rng.integers(0, 100, **size)
        pred = da.where(rng.random(**size) < 0.8, true, rng.integers(0, 100, **size))
        print(xm.evaluate(true, pred, ["ari", "v_measure", "accuracy"]))
