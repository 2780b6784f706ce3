"""`InternalScore` rejects kept labels in which a cast has wrapped the noise label."""

import numpy as np
import pytest
import torch

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore

X = torch.tensor([[0.0], [1], [2], [6], [7], [8], [20]], dtype=torch.float64)
LABELS = np.array([0, 0, 0, 1, 1, 1, -1])
WRAPPED = LABELS.astype(np.uint8)
MESSAGE = "pass noise_label=255"
each_index = pytest.mark.parametrize(
    ("name", "options"), [("silhouette", {"noise_label": -1}), ("DBCV", {})]
)


@each_index
@pytest.mark.parametrize("method", ["update", "forward"])
def test_host_labels_raise_before_they_are_kept(name, options, method):
    metric = InternalScore(name, **options)
    metric.update(X, LABELS)
    with pytest.raises(ValueError, match=MESSAGE):
        getattr(metric, method)(X, WRAPPED)
    expected = xm.evaluate_internal(X, LABELS, [name], **options)[name]
    assert metric.compute().item() == pytest.approx(expected.item())


@each_index
@pytest.mark.parametrize("backend_name", ["torch", "torch-device"])
@pytest.mark.parametrize("batches", [[WRAPPED], [LABELS, WRAPPED]], ids=["uint8", "mixed_dtypes"])
def test_tensor_labels_raise_in_compute(select_backend, backend_name, name, options, batches):
    select_backend(backend_name)
    metric = InternalScore(name, **options)
    for labels in batches:
        metric.update(X, torch.from_numpy(labels))
    with pytest.raises(ValueError, match=MESSAGE):
        metric.compute()


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_masked_wrapped_label_is_ignored(convert):
    metric = InternalScore("silhouette", noise_label=-1)
    metric.update(X, convert(LABELS))
    metric.update(X, convert(WRAPPED), mask=convert(LABELS >= 0))
    expected = xm.silhouette_score(torch.cat([X[:6], X[:6]]), np.tile(LABELS[:6], 2))
    assert metric.compute().item() == pytest.approx(expected.item())
