"""Threads, forks, missing packages, read-only installs and interruptions."""

import io
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
import torch
import triton
from support.helpers import ARI, PRED, TRUE, make_blobs, make_labels, run_python
from support.probes import record_tuned_calls

import xmetrics as xm
from xmetrics._backends import HOST, get_array_backend
from xmetrics._kernels.features import distance_tiles, pairwise_reduction
from xmetrics._kernels.features.numba import distance_tiles as numba_distance_tiles
from xmetrics._runtime import blas_threads, progress, thread_pool, triton_launch
from xmetrics._runtime.dispatch import KERNELS

LABELS, POINTS = make_labels(600_000, 30), make_blobs(2500, 8, 4)
SCORE_LARGE_INPUT = """
import numpy as np, xmetrics as xm
xm._runtime.dispatch.load_numba()
index = np.arange(200_000)
assert abs(xm.adjusted_rand_score(index % 2, index % 4) - 199996 / 399995) < 1e-12
"""


def compute_label_and_feature_scores(_=None):
    return xm.v_measure_score(*LABELS), xm.silhouette_score(*POINTS)


def get_blas_thread_counts():
    return {info["filepath"]: info["num_threads"] for info in threadpoolctl.threadpool_info()}


@pytest.mark.slow
def test_the_first_call_of_a_process_may_be_compiled():
    code = """import torch, xmetrics as xm
table, labels = xm.Contingency(3, 3), torch.arange(3)
step = torch.compile(lambda x: table.update(x, x).score("ari"), fullgraph=True, backend="eager")
print(step(labels).item(), table.counts.sum().item())"""
    assert run_python(code).split() == ["1.0", "3"]


def test_concurrent_calls_restore_blas_thread_counts():
    expected, before = compute_label_and_feature_scores(), get_blas_thread_counts()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_label_and_feature_scores, range(8))) == [expected] * 8
    assert get_blas_thread_counts() == before


class PerThreadBlas(threading.local):
    """A test double of threadpoolctl over MKL, where each thread has a limit of its own."""

    filepath, num_threads = "libmkl_rt.so", 8

    @contextmanager
    def limit(self, **options):
        before, self.num_threads = self.num_threads, options["limits"]
        yield
        self.num_threads = before


def test_a_thread_local_blas_limit_applies_to_every_worker(monkeypatch):
    mkl = PerThreadBlas()
    libraries = SimpleNamespace(lib_controllers=[mkl], select=lambda filepath: mkl)
    monkeypatch.setattr(blas_threads, "_get_blas_controller", lambda: libraries)

    def get_worker_limits():
        runners = (thread_pool.run_tasks, thread_pool.map_ordered)
        return {n for run in runners for n in run(lambda _: mkl.num_threads, range(6))}

    def get_nested_worker_limits():
        with blas_threads.limit_blas_threads(HOST, blas_threads.MIN_PARALLEL_WORK):
            return get_worker_limits()

    with (
        blas_threads.limit_blas_threads(HOST, blas_threads.MIN_PARALLEL_WORK),
        ThreadPoolExecutor(1) as other_thread,
    ):
        assert get_worker_limits() == other_thread.submit(get_nested_worker_limits).result() == {1}
    assert get_worker_limits() == {8}


@pytest.mark.slow
def test_a_thread_can_score_after_the_main_thread_exits():
    code = """import threading, numpy as np, xmetrics as xm
def score():
    threading.main_thread().join()
    index = np.arange(3000)
    for _ in range(2):
        print(xm.silhouette_score(np.c_[index % 2], index % 2))
        print(*xm._runtime.thread_pool.run_tasks(abs, [-1, -2]))
        xm._runtime.dispatch.load_numba()
threading.Thread(target=score).start()"""
    assert run_python(code).split() == ["1.0", "1", "2"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "large_size"), [("SI", 30_000), ("dbcv", 12_000)])
def test_only_a_large_call_loads_numba_and_does_so_immediately(name, large_size):
    code = f"""import sys, numpy as np, xmetrics as xm
from unittest.mock import patch
from xmetrics._kernels.features import distance_tiles, spanning_tree
X, y = np.random.default_rng(0).random(({large_size}, 2)), np.arange({large_size}) % 3
xm.evaluate_internal(X[:1500], y[:1500], "{name}")
print("numba" in sys.modules)
# The portable bodies need these. `patch` fails if a name does not exist.
with (
    patch.object(distance_tiles, "compute_distances", None),
    patch.object(spanning_tree, "compute_direct_distances", None),
):
    xm.evaluate_internal(X, y, "{name}")"""
    assert run_python(code).split() == ["False"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_workers_give_the_same_scores():
    expected = compute_label_and_feature_scores()  # starts the pool that the workers inherit
    loader = torch.utils.data.DataLoader(
        range(2),
        num_workers=1,
        collate_fn=compute_label_and_feature_scores,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert [tuple(scores) for scores in loader] == [expected] * 2


def test_importing_and_small_calls_load_no_extras():
    code = "import sys, xmetrics; xmetrics.evaluate([0, 1], [0, 1]); print(*sys.modules)"
    heavy = {"torch", "numba", "triton", "jax", "dask", "scipy", "tqdm", "matplotlib", "pandas"}
    assert not heavy & set(run_python(code).split())


def test_large_inputs_are_scored_without_numba():
    run_python(f"import sys; sys.modules['numba'] = None\n{SCORE_LARGE_INPUT}")


def test_numba_runs_without_a_writable_cache_directory(tmp_path):
    # A file at the path of a cache directory makes it unwritable, even for root.
    shutil.copytree(
        Path(xm.__file__).parent, tmp_path / "xmetrics", ignore=lambda *_: ["__pycache__"]
    )
    cache_paths = [path.with_name("__pycache__") for path in tmp_path.rglob("__init__.py")]
    assert cache_paths
    for path in cache_paths:
        path.touch()
    code = f"{SCORE_LARGE_INPUT}\nimport sys; print(xm.__file__, 'numba' in sys.modules)"
    cache_variables = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(cache_paths[0])
    )
    assert run_python(code, PYTHONPATH=str(tmp_path), **cache_variables).split() == [
        str(tmp_path / "xmetrics" / "__init__.py"),
        "True",
    ]
    assert not list(tmp_path.rglob("*.nbi"))


def make_launches_raise(error, monkeypatch):
    def raise_error(*_):
        raise error

    # A compile error disables the implementation. This restores it after the test.
    record_tuned_calls(pairwise_reduction.reduce_all_pairs, "triton", monkeypatch)
    monkeypatch.setattr(triton_launch, "run_kernel", raise_error)


def sum_distances(device):
    x, codes = device(np.c_[np.arange(40)], "f"), device(np.arange(40) // 20)
    points = pairwise_reduction.ClusterSortedPoints(
        x, codes, device([20.0, 20.0]), np.array([0, 20, 40]), 39.0
    )
    result = pairwise_reduction.compute_pair_sums(points, "euclidean", False, get_array_backend(x))
    return result.sums.intra_cluster_sum[0]


def test_a_compile_error_warns_once_and_falls_back(select_backend, monkeypatch):
    device = select_backend("triton")
    make_launches_raise(triton.OutOfResources(2, 1, "shared memory"), monkeypatch)
    with pytest.warns(RuntimeWarning, match="slower path.*shared memory"):
        device.assert_close(sum_distances(device), 190)
    device.assert_close(sum_distances(device), 190)


@pytest.mark.parametrize("error", [TimeoutError, IndexError])
def test_other_numba_errors_propagate_and_leave_the_kernel_enabled(monkeypatch, error):
    def raise_error(*_):
        raise error

    record_tuned_calls(distance_tiles.reduce_tile, "numba", monkeypatch)
    monkeypatch.setattr(numba_distance_tiles, "_reduce_distance_tile", raise_error)
    with pytest.raises(error):
        xm.silhouette_score(*POINTS)
    assert KERNELS["reduce_tile"].implementations["numba"]


@pytest.mark.parametrize("error", [TimeoutError, IndexError])
def test_other_triton_errors_propagate_and_leave_the_kernel_enabled(
    select_backend, monkeypatch, error
):
    make_launches_raise(error(), monkeypatch)
    with pytest.raises(error):
        sum_distances(select_backend("triton"))
    assert KERNELS["reduce_all_pairs"].implementations["triton"]


def make_underflowing_calls():
    (X, y), (wide, _) = make_blobs(600, 8, 3), make_blobs(600, 300, 3)
    mixed = np.where(np.arange(600)[:, None] < 9, X, X * 1e-25).astype(np.float32)
    wide[:300] = wide[300:] + 1e-3  # the high powers in DBCV underflow
    tiny = scipy.sparse.csr_array(X * np.logspace(0, -200, 8))
    return {
        "distances": lambda: xm.evaluate_internal(mixed, y, ["SI", "DI"]),
        "modified dunn": lambda: xm.dunn_index(mixed, y, use_modified=True),
        "dbcv": lambda: xm.density_based_clustering_validation_index(wide, np.arange(600) % 2),
        "sparse cosine": lambda: xm.silhouette_score(tiny, y, metric="cosine"),
        "sparse l2": lambda: xm.silhouette_score(tiny, y, metric="l2"),
        "sparse l1": lambda: xm.silhouette_score(tiny, y, metric="l1"),
    }


UNDERFLOWING_CALLS = make_underflowing_calls()


@pytest.mark.parametrize("case", UNDERFLOWING_CALLS)
@pytest.mark.parametrize("backend_name", ["numpy", "numpy-portable"])
def test_numpy_errstate_raise_changes_nothing(select_backend, backend_name, case):
    select_backend(backend_name)
    with np.errstate(all="raise"):
        actual = UNDERFLOWING_CALLS[case]()
    assert actual == UNDERFLOWING_CALLS[case]()


def test_triton_scores_in_deterministic_mode(select_backend):
    device = select_backend("triton")
    torch.use_deterministic_algorithms(True)
    try:
        device.assert_close(
            xm.adjusted_rand_score(device(TRUE), device(PRED), sample_weight=[1] * 6), ARI
        )
        device.assert_close(
            xm.silhouette_score(device([[0], [1], [4], [5]], "f"), [0, 0, 1, 1]), 47 / 63, 1e-6
        )
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(("is_terminal", "enabled"), [(True, True), (True, False), (False, True)])
@pytest.mark.filterwarnings("ignore:IProgress")
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal, enabled):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "SHOW_AFTER_SECONDS", 0)
    monkeypatch.setattr(progress, "MIN_PROGRESS_PAIRS", 0)
    xm.silhouette_score(*POINTS, progress=enabled)
    assert ("distances" in stderr.getvalue()) == (is_terminal and enabled)


def test_ctrl_c_stops_the_worker_threads(monkeypatch):
    tile_calls, reduce_tile, main_thread_id = (
        [],
        pairwise_reduction.reduce_tile,
        threading.main_thread().ident,
    )

    def interrupt_fifth_tile(*arguments):
        tile_calls.append(None)
        if len(tile_calls) == 5:
            signal.pthread_kill(main_thread_id, signal.SIGINT)
        return reduce_tile(*arguments)

    expected = compute_label_and_feature_scores()
    monkeypatch.setattr(pairwise_reduction, "reduce_tile", interrupt_fifth_tile)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        xm.silhouette_score(*make_blobs(300_000, 64, 4))
    signal.signal(signal.SIGINT, previous_handler)
    assert compute_label_and_feature_scores() == expected
    assert len(tile_calls) < 580  # less than one row of tiles
