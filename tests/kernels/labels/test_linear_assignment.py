"""Every solver finds an assignment as good as SciPy's."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from support.helpers import bind_implementations, call_tuned

from xmetrics._backends import HOST
from xmetrics._kernels.labels.assignment_solvers import solve_sparse
from xmetrics._kernels.labels.linear_assignment import solve_assignment, sum_assigned_values
from xmetrics._kernels.labels.numba import linear_assignment as numba_assignment
from xmetrics._structures.table_axes import DenseTableAxis


def compute_optimal_sum(weights):
    return weights[linear_sum_assignment(weights, maximize=True)].sum()


@pytest.mark.parametrize(
    "shape", [(300, 4, 6), (300, 6, 4), (20, 30, 30), (2, 150, 140), (1, 1, 1)]
)
@pytest.mark.parametrize("kind", ["ties", "floats", "diagonal"])
@pytest.mark.parametrize("solve", bind_implementations(solve_assignment))
def test_dense_assignment_is_optimal(solve, shape, kind):
    rng = np.random.default_rng(0)
    weights = rng.poisson(0.7, shape) * (rng.random(shape) if kind == "floats" else 1)
    weights += 4 * np.eye(*shape[1:], dtype=int) * (kind == "diagonal")
    arguments = weights, DenseTableAxis(HOST, shape, 2), DenseTableAxis(HOST, shape, 1), HOST
    assigned = np.bincount(solve(*arguments), minlength=weights.size).reshape(shape)
    assert max(assigned.sum(1).max(), assigned.sum(2).max()) <= 1
    assert (weights * assigned).sum((1, 2)) == pytest.approx(
        list(map(compute_optimal_sum, weights))
    )


@pytest.mark.parametrize("shape", [(50, 9, 14), (50, 14, 9), (3, 90, 90)])
@pytest.mark.parametrize("sum_values", bind_implementations(sum_assigned_values))
def test_values_are_summed_over_the_optimal_assignment(sum_values, shape):
    weights, values = np.random.default_rng(0).random((2, *shape))
    axes = DenseTableAxis(HOST, shape, 2), DenseTableAxis(HOST, shape, 1)
    expected = [
        item_values[linear_sum_assignment(item_weights, maximize=True)].sum()
        for item_weights, item_values in zip(weights, values, strict=True)
    ]
    assert sum_values(weights, values, *axes, HOST) == pytest.approx(expected)


@pytest.mark.parametrize("max_passes", [-1, 10**9], ids=["auction", "searches"])
@pytest.mark.parametrize(
    ("shape", "spread"), [((2100, 2000), 1e-4), ((2000, 900), 0), ((2000, 2300), 9)]
)
def test_sparse_assignment_is_optimal_with_near_ties(monkeypatch, max_passes, shape, spread):
    monkeypatch.setattr(numba_assignment, "MAX_PASSES", max_passes)
    rng = np.random.default_rng(0)
    weights = (rng.random(shape) < 0.002) * (1 + spread * rng.random(shape))
    row, column = np.nonzero(weights)
    cells = call_tuned(solve_sparse, row, column, weights[row, column], *weights.shape, HOST)
    assert len(set(row[cells])) == len(set(column[cells])) == len(cells)
    assert weights[row, column][cells].sum() == pytest.approx(
        compute_optimal_sum(weights), rel=1e-13
    )
