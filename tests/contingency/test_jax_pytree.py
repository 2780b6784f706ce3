"""A table with declared sizes accumulates inside JAX's transformations."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.helpers import ARI, PRED, TRUE, compute_crosstab, make_labels, run_python

import xmetrics as xm

BATCHES = make_labels((6, 50), 4, 5)
update_under_jit = jax.jit(lambda table, true, pred, **arrays: table.update(true, pred, **arrays))


def scan_updates(table, true, pred, **arrays):
    def add_batch(table, batch):
        return table.update(batch[0], batch[1], **batch[2]), None

    return jax.lax.scan(add_batch, table, (true, pred, arrays))[0]


def test_a_jitted_step_compiles_once_and_does_not_mutate_its_input():
    traces, initial_table = [], xm.Contingency(4, 5)

    @jax.jit
    def run_step(table, true, pred):
        traces.append(None)
        return table.update(true, pred), table.score("ari")

    table = initial_table
    for true, pred in zip(*BATCHES, strict=True):
        table, running_score = run_step(table, true, pred)
    assert (len(traces), initial_table.counts.sum()) == (1, 0)
    assert (table.counts.dtype, running_score.dtype) == (np.int32, np.float32)
    np.testing.assert_array_equal(table.counts, compute_crosstab(*BATCHES))
    assert running_score == table.score("ari") == pytest.approx(xm.adjusted_rand_score(*BATCHES))
    assert table.score("ami") == pytest.approx(xm.adjusted_mutual_info_score(*BATCHES))


@pytest.mark.parametrize(
    ("options", "arrays"),
    [
        ({}, {}),
        ({}, {"sample_weight": np.float32(np.random.default_rng(0).random((6, 50)) * 1e-9)}),
        ({}, {"sample_weight": np.float32(BATCHES[1] * 1e25)}),
        ({"ignore_label": 1, "noise_label": -1}, {"mask": BATCHES[1] > 0}),
        ({"n_groups": 2}, {"groups": BATCHES[1] % 2}),
    ],
    ids=["plain", "tiny weights", "huge weights", "dropped", "groups"],
)
def test_scan_gives_the_pooled_score(options, arrays):
    table = scan_updates(xm.Contingency(4, 5, **options), *BATCHES, **arrays)
    expected = xm.v_measure_score(*BATCHES, **options, **arrays)
    np.testing.assert_allclose(table.score("v_measure"), expected, rtol=1e-6)


def test_the_first_batch_sets_the_batch_shape():
    table = xm.Contingency(4, 5, axis=-1)
    for _ in range(2):
        table = update_under_jit(table, *BATCHES)
    np.testing.assert_allclose(table.score("purity"), xm.purity_score(*BATCHES, axis=-1), rtol=1e-6)
    assert table.counts.sum() == 600


def test_counts_stay_exact_beyond_32_bits():
    initial_counts = np.array([[2**31 - 1, 0, 0], [0, 2**40 + 1, 0], [0, 0, 2**52]])
    table = update_under_jit(xm.Contingency.from_counts(initial_counts), TRUE, PRED)
    np.testing.assert_array_equal(table.counts, initial_counts + compute_crosstab(TRUE, PRED))
    restored = pickle.loads(pickle.dumps(table)).update(TRUE, PRED)
    np.testing.assert_array_equal(
        restored.counts, initial_counts + 2 * compute_crosstab(TRUE, PRED)
    )


@pytest.mark.parametrize("invalid_label", [-1, 4])
def test_an_invalid_label_scores_nan_and_fails_validation(invalid_label):
    true = BATCHES[0].copy()
    true[2, 7] = invalid_label
    table = scan_updates(xm.Contingency(4, 5), true, BATCHES[1])
    assert np.isnan(jax.jit(lambda table: table.score("ari"))(table))
    assert np.isnan(table.score("ari"))
    with pytest.raises(ValueError, match=r"labels_true is outside \[0, n_classes=4\) in 1 sample"):
        table.validate()
    assert update_under_jit(table.reset(), TRUE, PRED).score("ari") == pytest.approx(ARI)


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_update_that_would_be_lost_raises(is_nested):
    def update_in_closure(table):
        return jax.jit(lambda x: table.update(x, x).score("ari"))(TRUE)

    with pytest.raises(ValueError, match="update would be lost"):
        (jax.jit(update_in_closure) if is_nested else update_in_closure)(xm.Contingency(3, 3))


def test_a_table_may_be_made_inside_the_trace():
    assert jax.jit(lambda a, b: xm.Contingency(3, 3).update(a, b).score("ari"))(
        TRUE, PRED
    ) == pytest.approx(ARI)


def test_undeclared_and_stacked_tables_raise():
    with pytest.raises(TypeError, match="Create it with n_classes and n_clusters"):
        update_under_jit(xm.Contingency().update(TRUE, PRED), TRUE, PRED)
    stacked = jax.vmap(lambda a, b: xm.Contingency(4, 5).update(a, b))(*BATCHES)
    with pytest.raises(ValueError, match="not those of one table"):
        stacked.score("ari")
    total = jax.tree.map(lambda leaf: leaf.sum(0), stacked)
    np.testing.assert_array_equal(total.counts, compute_crosstab(*BATCHES))


def test_results_stay_float32_after_several_updates():
    table = xm.Contingency().update(jnp.array(TRUE), PRED).update(jnp.array(TRUE), PRED)
    assert table.score("ari").dtype == np.float32


@pytest.mark.slow
def test_sharded_arrays_are_scored_under_every_transform():
    code = """import contextlib, jax, numpy as np, pytest, xmetrics as xm
from support.backends import use_jax_device
mesh, ids, sizes = jax.make_mesh((2,), ("data",)), np.arange(8), {"n_classes": 4, "n_clusters": 2}
arrays = ids // 2, ids // 4, np.c_[ids, ids % 3] * 1.0
true, pred, X = jax.device_put(arrays, jax.NamedSharding(mesh, jax.P("data")))
counts = [[2, 0], [2, 0], [0, 2], [0, 2]]
def map_over_shards(function):
    summed = lambda *labels: jax.lax.psum(function(*labels), "data")
    return jax.jit(jax.shard_map(summed, mesh=mesh, out_specs=jax.P()))
use_jax_device(pytest.MonkeyPatch())
for context in (contextlib.nullcontext, lambda: jax.set_mesh(mesh)):
    with context():
        for transform in (jax.jit, lambda function: function):
            score = transform(lambda a, b: xm.purity_score(a, b, **sizes) + 0 * a)
            assert (score(true, pred) == 0.5).all()
        for transform in (jax.jit, map_over_shards):
            count = transform(lambda a, b: xm.contingency_matrix(a, b, **sizes))
            update = transform(lambda a, b: xm.Contingency(4, 2).update(a, b))
            assert count(true, pred).tolist() == update(true, pred).counts.tolist() == counts
assert xm.clustering_accuracy(true * 10**8, pred) == 0.5
assert np.allclose(xm.agreement([true, pred], "purity"), [[1, 0.5], [1, 1]])
expected = xm.r_squared_index(np.asarray(X), [ids // 2, ids // 4], axis=1)
assert np.allclose(xm.r_squared_index(X, [true, pred], axis=1), expected)
print(len(true.devices()))"""
    options = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run_python(code, **options).split() == ["2"]
