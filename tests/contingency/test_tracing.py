"""With declared sizes no value is read, so meta tensors, compilers and CUDA graphs work."""

from functools import partial

import jax
import numpy as np
import pytest
import torch
from support.helpers import (
    ARI,
    PRED,
    TRACEABLE_SCORES,
    TRUE,
    assert_same_scores,
    make_labels,
    run_python,
)
from support.probes import TO_HOST, record_launches
from support.registry import SCORES

import xmetrics as xm

SIZES = {"n_classes": 5, "n_clusters": 6}
NAMES = [*TRACEABLE_SCORES, "pair_confusion_matrix"]
INSTANCE_SCORES = [name for name in NAMES if SCORES[name].from_counts]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# Raised inside torch 2.11, as its compiler loads.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")


VARIANTS = ["plain", "batched", "grouped", "weighted"]


def make_variant(variant, convert):
    """Return labels and options, with arrays passed through `convert`, and the NumPy scores."""
    true, pred = make_labels((3, 40), 5, 6)
    options = {
        "plain": {},
        "batched": {"axis": -1, "ignore_label": 0, "mask": true != pred - 1},
        "grouped": {"groups": pred % 2, "n_groups": 3, "sample_weight": 1.0 * pred},
        "weighted": {"sample_weight": 1.0 * pred},
    }[variant]
    converted = {name: convert(x) if np.ndim(x) else x for name, x in options.items()}
    return convert(true), convert(pred), converted, xm.evaluate(true, pred, NAMES, **options)


def list_table_scores(names, options):
    """Return the `names` that a table supports after an update with `options` and no noise_label.

    Instance scores need the samples that ignore_label drops, which such a table does not count.
    """
    return [name for name in names if "ignore_label" not in options or name not in INSTANCE_SCORES]


def assert_meta_scores(actual, expected):
    for name, value in actual.items():
        assert (value.device.type, value.shape) == ("meta", np.shape(expected[name]))


@pytest.mark.parametrize("variant", VARIANTS)
def test_evaluate_gives_meta_results_for_meta_tensors(variant):
    true, pred, options, expected = make_variant(variant, partial(torch.tensor, device="meta"))
    assert_meta_scores(xm.evaluate(true, pred, NAMES, **options, **SIZES), expected)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_gives_meta_results_for_meta_tensors(variant):
    true, pred, options, expected = make_variant(variant, partial(torch.tensor, device="meta"))
    table = xm.Contingency(**SIZES).update(true, pred, **options).reset()
    table = table + table.update(true.float(), pred, **options)
    assert_meta_scores(table.scores(list_table_scores(NAMES, options)), expected)


@pytest.mark.parametrize("name", INSTANCE_SCORES)
@pytest.mark.parametrize("noise_label", [None, -1])
def test_instance_scores_raise_for_a_meta_table_with_ignore_label(name, noise_label):
    true, pred, options, _ = make_variant("batched", partial(torch.tensor, device="meta"))
    table = xm.Contingency(**SIZES, noise_label=noise_label).update(true, pred, **options)
    with pytest.raises(ValueError, match="has not counted them"):
        table.score(name)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ari", {}, "Pass n_classes and n_clusters"),
        ("ari", {"force_finite": False, **SIZES}, "force_finite=False must read values"),
        ("ami", SIZES, "outside the traced function"),
        ("acc", SIZES, "outside the traced function"),
    ],
)
def test_calls_that_read_values_raise_under_tracing(name, options, message):
    with pytest.raises(ValueError, match=message):
        xm.evaluate(*[torch.tensor(TRUE, device="meta")] * 2, name, **options)
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda x: xm.evaluate(x, x, name, **options))(TRUE)


def test_undeclared_compact_labels_synchronise_once_per_call(select_backend):
    true, pred = map(select_backend("torch-device"), make_labels(5000, 1000))
    range_size = 4  # the minimum and maximum of both labellings
    with record_launches(range_size) as function_launches:
        xm.evaluate(true - 7, pred, NAMES, ignore_label=3)
    with record_launches(range_size) as table_launches:
        xm.Contingency().update(true, pred).scores(TRACEABLE_SCORES)
    assert (function_launches.count(TO_HOST), table_launches.count(TO_HOST)) == (1, 1)
    # Indexing with a boolean tensor synchronises too.
    assert not [name for name in function_launches + table_launches if "index.T" in name]


@pytest.mark.parametrize("variant", VARIANTS)
def test_torch_compile_equals_eager_scores(select_backend, variant):
    torch.compiler.reset()
    true, pred, options, expected = make_variant(variant, torch.tensor)
    names = NAMES if variant == "plain" else ["v_measure_score", "adjusted_rand_score"]
    compiled = torch.compile(
        lambda a, b: xm.evaluate(a, b, names, **options, **SIZES),
        fullgraph=True,
        backend="aot_eager",
    )
    assert_same_scores(
        select_backend("torch"), compiled(true, pred), {name: expected[name] for name in names}
    )
    assert compiled(true + 5, pred)["v_measure_score"].isnan().all()


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_a_compiled_step_updates_a_table(compiler):
    torch.compiler.reset()
    table, true, pred = xm.Contingency(3, 3), torch.tensor(TRUE), torch.tensor(PRED)
    if compiler == "inductor":  # avoids compiling a separate graph for the first update
        table.update(true[:0], pred[:0])

    @torch.compile(fullgraph=True, backend=compiler)
    def run_step(a, b):
        return table.update(a, b).score("ari"), xm.purity_score(a, b, n_classes=3, n_clusters=3)

    run_step(true[:3], pred[:3])
    assert run_step(true[3:], pred[3:])[0].item() == pytest.approx(ARI)
    assert table.score("ari").item() == pytest.approx(ARI)
    table.reset().update(true[:3], pred[:3])
    assert run_step(true[3:], pred[3:])[0].item() == pytest.approx(ARI)
    assert run_step(true[3:] + 9, pred[3:])[0].isnan()
    with pytest.raises(ValueError, match="labels_true is outside"):
        table.validate()


@pytest.mark.parametrize("variant", VARIANTS)
def test_jax_jit_equals_eager_scores(select_backend, variant):
    true, pred, options, expected = make_variant(variant, jax.numpy.asarray)
    compiled = jax.jit(lambda a, b: xm.evaluate(a, b, NAMES, **options, **SIZES))
    actual = compiled(true, pred)
    assert actual["rand_score"].dtype == np.float32
    assert_same_scores(select_backend("jax"), actual, expected)
    assert np.isnan(compiled(true - 9, pred)["rand_score"]).any()


def test_pair_counts_do_not_overflow_under_jax_jit():
    index = np.arange(200_000)
    ari = jax.jit(lambda a, b: 1 * xm.adjusted_rand_score(a, b, **SIZES))(index % 2, index % 4)
    assert ari == pytest.approx(199996 / 399995, rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "spacing"), [((3, 3), 1), ((), 10**8)], ids=["dense", "sparse"])
def test_label_scores_on_a_jax_accelerator_equal_numpy(select_backend, sizes, spacing):
    device, names = select_backend("jax-device"), ["ari", "ami", "acc", "purity"]
    table = xm.Contingency(*sizes)
    for rows in (slice(3), slice(3, 6)):
        table.update(device(TRUE[rows] * spacing), device(PRED[rows]))
    assert_same_scores(device, table.scores(names), xm.evaluate(TRUE, PRED, names))


@pytest.mark.slow
def test_internal_indices_on_a_jax_accelerator_equal_numpy(select_backend):
    device = select_backend("jax-device")
    X, names = np.c_[[0.0, 1, 2, 4, 5, 9]], ["SI", "DBI"]
    actual = xm.evaluate_internal(device(X), device(TRUE), names)
    assert_same_scores(device, actual, xm.evaluate_internal(X, TRUE, names))


@needs_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("variant", VARIANTS)
def test_cuda_never_synchronises(select_backend, variant):
    device = torch.device("cuda", torch.cuda.device_count() - 1)  # not the current one, if several
    true, pred, options, expected = make_variant(variant, partial(torch.tensor, device=device))
    xm.evaluate(true, pred, NAMES, **options, **SIZES)  # compiles the kernels
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda.set_sync_debug_mode("error")
        try:
            table = xm.Contingency(**SIZES).update(true, pred, **options)
            actual = xm.evaluate(true, pred, INSTANCE_SCORES, **options, **SIZES)
            actual |= table.scores(list_table_scores(TRACEABLE_SCORES, options))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        expected = {name: expected[name] for name in TRACEABLE_SCORES}
        assert_same_scores(select_backend("torch-cuda"), actual, expected)


@needs_cuda
def test_cuda_graph_replays_accumulate():
    true, pred = torch.tensor(TRUE[:3]).cuda(), torch.tensor(PRED[:3]).cuda()
    table, graph = xm.Contingency(3, 3).update(true, pred), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        score = table.update(true, pred).score("ari")
    table.reset()
    for rows in (slice(3), slice(3, 6)):
        true.copy_(torch.tensor(TRUE[rows]))
        pred.copy_(torch.tensor(PRED[rows]))
        graph.replay()
    assert [score.item(), table.score("ari").item()] == pytest.approx([ARI, ARI])


def compile_and_record_graphs(function, **options):
    """Return `function` compiled, and a list that receives each graph that is traced for it."""
    torch.compiler.reset()
    graphs = []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph

    return torch.compile(function, backend=record_graph, **options), graphs


def test_calls_that_read_values_break_the_graph():
    undeclared, declared = xm.Contingency(), xm.Contingency(3, 3)

    def run_step(true, pred, X):
        return [
            xm.adjusted_rand_score(true + 1, pred),
            xm.adjusted_rand_score(list("aabbcc"), PRED),
            xm.clustering_accuracy(true, pred, n_classes=3, n_clusters=3),
            xm.rand_score(true, pred, n_classes=3, n_clusters=3, force_finite=False),
            undeclared.reset().update(true, pred).score("ami"),
            declared.reset().update(true, pred).score("miou"),
            declared.matching().accuracy(),
            xm.contingency_matrix(true, pred)[0, 0],
            xm.silhouette_score(2 * X, pred),
            xm.ClusteringMetric(true, pred, X).CHI(),
        ]

    data = torch.tensor(TRUE), torch.tensor(PRED), torch.arange(6.0)[:, None]
    compiled, _ = compile_and_record_graphs(run_step)
    for _ in range(2):
        assert list(map(float, compiled(*data))) == list(map(float, run_step(*data)))


def test_compiled_code_uses_custom_ops_and_allocates_outside_cuda_graphs():
    table, logits = xm.Contingency(3), torch.eye(3)[PRED]
    run_step, graphs = compile_and_record_graphs(
        lambda a, b: table.update(a, b, cluster_axis=1).score("purity"), fullgraph=True
    )
    assert [run_step(torch.tensor(TRUE), logits).item() for _ in range(5)] == [5 / 6] * 5
    assert table.counts.sum() == 30
    first_operators, later_operators = (
        [node.target for node in graph.graph.nodes if "xmetrics" in str(node.target)]
        for graph in graphs
    )
    operator_names = [op.__name__.split(".")[0] for op in later_operators]
    assert operator_names == ["accumulate_cooccurrences", "compute_statistics"]
    # One buffer is allocated for the counts, and one for the error counts.
    assert sum(torch.Tag.cudagraph_unsafe in op.tags for op in first_operators) == 2


def test_jax_arrays_on_several_devices_are_scored():
    code = """import jax, numpy as np, xmetrics as xm
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from support.backends import use_jax_device
import pytest
mesh, ids = Mesh(np.array(jax.devices("cpu")), ["x"]), np.arange(8)
a, b = (jax.device_put(x, NamedSharding(mesh, p)) for x, p in ((ids // 2, P("x")), (ids // 4, P())))
for _ in range(2):
    print(len(a.devices()), xm.purity_score(a, b) + 0 * a[0])
    print(xm.Contingency(4, 2).update(a, b).score("acc"), xm.r_squared_index(b[:, None], a))
    use_jax_device(pytest.MonkeyPatch())"""
    options = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run_python(code, **options).split() == ["2", "0.5", "0.5", "1.0"] * 2
