"""The jobs for which xmetrics has a speed target on a CPU, by group."""

import statistics
import subprocess
import sys
from functools import partial

import numpy as np
import scipy.sparse
import torch
from data import (
    GENIECLUST,
    discard_result,
    make_blobs,
    make_disc_images,
    make_labels,
    make_peer_calls,
    to_device,
)
from measure import Case
from sklearn.metrics import adjusted_rand_score
from torchmetrics.functional import clustering

import xmetrics as xm
from xmetrics._core.registry import find_score

TEN_SCORES = ["v_measure", "ari", "nmi", "mi", "HS", "CS", "fmi", "rand", "vi", "purity"]


def make_label_case(name, n, k, target, library, device, pattern="random", **options):
    true, pred = make_labels(n, k, pattern)
    a, b = to_device(true, library, device), to_device(pred, library, device)
    notes = [pattern, library, "declared" if options else ""]
    title = [
        f"{name}, n = {n:,}, k = {k:,}",
        *(x for x in notes if x not in ("", "random", "numpy")),
    ]
    bincount = torch.bincount if library == "torch" else __import__(library).bincount
    counts_only = k <= 1000 and name in ("V-measure", "ARI")
    name = name.replace("-", "_")
    return Case(
        ", ".join(title),
        partial(getattr(xm, find_score(name).name), a, b, **options),
        make_peer_calls(name, true, pred, device, k * k),
        target,
        (lambda: bincount(a * k + b)) if counts_only else None,
        [a, b] if n >= 10**6 and name != "AMI" else [],
    )


def generate_label_score_cases(library, device):
    sizes = [(1000, 10), (50_000, 100), (10**6, 100), (1_280_000, 1000), (10**7, 100)]
    for name, targets in (("V-measure", (12, 10, 60, 12, 150)), ("ARI", (0.5, 3, 7, 4, 9))):
        for (n, k), target in zip(sizes, targets, strict=True):
            yield make_label_case(name, n, k, target, library, device)
    for n, k, target in [(1000, 10, 2), (10**6, 100, 60), (10**7, 100, 100)]:
        yield make_label_case("V-measure", n, k, target, "torch", device)
    for pattern in ("skewed", "sorted", "runs", "equal"):
        yield make_label_case("V-measure", 10**6, 100, None, library, device, pattern)
    a, b = (to_device(x, library, device) for x in make_labels(10**6, 100))
    single_score_peer = {"one": lambda: xm.v_measure_score(a, b)}
    yield Case(
        "ten scores at once, against one",
        lambda: xm.evaluate(a, b, TEN_SCORES),
        single_score_peer,
        0.67,
    )


def generate_many_cluster_cases(library, device):
    for n, k in [(10**6, 100), (200_000, 1000)]:
        yield make_label_case("AMI", n, k, 100, library, device)
    yield make_label_case("V-measure", 5 * 10**6, 100_000, 12, library, device)
    for n, k, target in [(50_000, 100, 2), (1_280_000, 1000, 4), (5 * 10**6, 100_000, None)]:
        yield make_label_case("accuracy", n, k, target, library, device, "agreeing")


def make_per_image_case(name, function, n_images, n_pixels, target, library, device):
    true, pred = (x.reshape(n_images, -1) for x in make_labels(n_images * n_pixels, 11, "agreeing"))
    a, b = to_device(true, library, device), to_device(pred, library, device)
    tensors = [to_device(x, "torch", device) for x in (pred, true)]
    loops = {}
    if name == "ARI":
        loops["torchmetrics"] = lambda: list(map(clustering.adjusted_rand_score, *tensors))
    if device == "cpu" and GENIECLUST:
        loops["genieclust"] = discard_result(
            lambda: list(map(GENIECLUST[find_score(name).code], true, pred))
        )
    if device == "cpu" and name == "ARI":
        loops = {"scikit-learn": lambda: list(map(adjusted_rand_score, true, pred)), **loops}
    title = f"{name} per image, {n_images} x {n_pixels:,}, k = 11"
    return Case(
        title, partial(function, a, b, axis=-1), loops, target, input_arrays=[a, b], tolerance=1e-4
    )


def make_update_case(title, table, *batch, **options):
    return Case(f"update, {title}", partial(table.update, *batch, **options), {})


def make_slots_case(target, library, device):
    rng = np.random.default_rng(0)
    slots = rng.random((64, 11, 16_384), np.float32)
    true = make_labels(64 * 16_384, 7, "runs")[0].reshape(64, -1)
    tensor, data = (
        to_device(slots, "torch", device),
        [to_device(x, library, device) for x in (true, slots)],
    )
    options = {"cluster_axis": 1, "axis": -1, "background_label": 0}
    return Case(
        "FG-ARI and mBO from slots, 64 x 11 x 16,384",
        partial(xm.evaluate, *data, ["ari", "mbo"], **options),
        {"torch.argmax": discard_result(tensor.argmax, 1)},
        target,
        input_arrays=data,
    )


def compute_panoptic_quality_with_scipy(true, pred):
    """Return the panoptic quality, computed from a sparse contingency table."""
    table = scipy.sparse.coo_array((np.ones(true.size), (true.ravel(), pred.ravel())))
    table.sum_duplicates()
    (row, column), sizes = table.coords, (table.sum(1), table.sum(0))
    iou = table.data / (sizes[0][row] + sizes[1][column] - table.data)
    n_instances = sum(np.count_nonzero(side[1:]) for side in sizes)
    return 2 * iou[(iou > 0.5) & (row > 0) & (column > 0)].sum() / n_instances


def make_panoptic_case(library, device):
    true, pred = make_disc_images(2048, 2048)
    peer_calls, manual_call = {}, partial(compute_panoptic_quality_with_scipy, true, pred)
    if "stardist.matching" in sys.modules:
        peer_calls["StarDist"] = lambda: (
            sys.modules["stardist.matching"].matching(true, pred).panoptic_quality
        )
    data = [to_device(x, library, device) for x in (true, pred)]
    call = partial(xm.panoptic_quality, *data, background_label=0, noise_label=0)
    title = "panoptic quality, 2,048 x 2,048, 2,000 objects"
    return Case(title, call, peer_calls, 25, manual_call, input_arrays=data)


def generate_training_loop_cases(library, device):
    yield make_per_image_case("ARI", xm.adjusted_rand_score, 64, 16_384, 2, library, device)
    yield make_per_image_case("accuracy", xm.clustering_accuracy, 256, 4096, 2, library, device)
    yield make_slots_case(15, library, device)
    yield make_panoptic_case(library, device)
    batch = [to_device(x, library, device) for x in make_labels(4096, 10)]
    yield make_update_case("declared, n = 4,096", xm.Contingency(10, 10), *batch)
    for k in (10, 65_536):
        codes = to_device(make_labels(4096, k)[0], library, device)
        yield make_update_case(f"4,096 codes of {k:,}", xm.Contingency(n_clusters=k), None, codes)


def make_internal_case(name, n, d, k, target, library, device, dtype=np.float32, **options):
    features, y = make_blobs(n, d, k, dtype)
    X, codes = to_device(features, library, device), to_device(y, library, device)
    function = getattr(xm, find_score(name.replace("-", "_")).name)
    return Case(
        " ".join([*options.values(), f"{name}, {n:,} x {d}, k = {k:,}"]),
        partial(function, X, codes, **options),
        make_peer_calls(function.__name__, features, y, device, **options) if target else {},
        target,
        input_arrays=[X] if name in ("Calinski-Harabasz", "Davies-Bouldin") and n > 10**5 else [],
        tolerance=1e-4,  # the peers compute in float32
    )


def generate_internal_index_cases(library, device):
    yield make_internal_case("silhouette", 20_000, 50, 20, 30, library, device)
    yield make_internal_case("silhouette", 20_000, 384, 20, 5, library, device)
    yield make_internal_case("silhouette", 20_000, 50, 20, 100, library, device, metric="cosine")
    for name in ("Calinski-Harabasz", "Davies-Bouldin"):
        yield make_internal_case(name, 5000, 2, 10, 1, library, device, np.float64)
        yield make_internal_case(name, 500_000, 64, 100, 6, library, device)


def generate_large_cases(library, device):
    """Time and memory at ten times the usual sizes, and for the worst case of matching."""
    yield make_internal_case("silhouette", 200_000, 50, 20, None, library, device)
    yield make_internal_case("silhouette", 200_000, 50, 20, None, library, device, metric="cosine")
    for name in ("Calinski-Harabasz", "Davies-Bouldin"):
        yield make_internal_case(name, 5 * 10**6, 64, 100, None, library, device)
    for n in (5000, 50_000):
        yield make_internal_case("DBCV", n, 8, 5, None, library, device)
    for name, n, k in (
        ("V_measure", 10**8, 100),
        ("V_measure", 5 * 10**7, 10**6),
        ("AMI", 10**7, 100),
        *((name, 50 * k, k) for name in ("accuracy", "mean_iou") for k in (1000, 10_000)),
    ):
        a, b = (to_device(x, library, device) for x in make_labels(n, k))
        yield Case(f"{name}, n = {n:,}, k = {k:,}", partial(xm.evaluate, a, b, name), {})


FIRST_CALL = """import sys, time, numpy, xmetrics
sys.modules.update({})
true, pred = numpy.random.default_rng(0).integers(0, 100, (2, {}))
start = time.perf_counter()
xmetrics.v_measure_score(true, pred)
print(time.perf_counter() - start)"""


def measure_first_calls(library, device):
    """Yield a record of the first call of a process, with and without numba installed."""
    for n in (50_000, 10**6):
        for note, modules in (("", {}), (", numba not installed", {"numba": None})):
            command = [sys.executable, "-c", FIRST_CALL.format(modules, n)]
            seconds = statistics.median(float(subprocess.check_output(command)) for _ in range(5))
            yield {"name": f"first V-measure, n = {n:,}, k = 100{note}", "seconds": seconds}
