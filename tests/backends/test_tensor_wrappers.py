"""Only plain strided tensors reach a kernel. Wrappers and other layouts convert or raise."""

import warnings

import numpy as np
import pytest
import torch
import torch.distributed as dist
from support.helpers import ARI, PRED, TRUE
from support.probes import record_launches
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.testing._internal.two_tensor import TwoTensor

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore, MeanScore

X = np.float32([[0, 1], [1, 1], [2, 0], [6, 3], [7, 2], [9, 4]])
CALLS = {
    "labels": lambda wrap: xm.adjusted_rand_score(wrap(TRUE), wrap(PRED)),
    "weights": lambda wrap: xm.purity_score(
        TRUE, PRED, sample_weight=wrap(X[:, 0]), mask=wrap(PRED < 9)
    ),
    "logits": lambda wrap: (
        xm.Contingency(3).update(TRUE, wrap(X, torch.bfloat16), cluster_axis=1).score("purity")
    ),
    "counts": lambda wrap: xm.Contingency.from_counts(wrap(X)).score("nmi"),
    "soft": lambda wrap: xm.evaluate_soft(TRUE, wrap(X / X.sum(1)[:, None]), ["mi"])["mi"],
    "features": lambda wrap: xm.davies_bouldin_score(wrap(X, torch.bfloat16), wrap(PRED)),
    "moments": lambda wrap: xm.Moments(3).update(wrap(X), wrap(PRED)).score("CH"),
    "stack": lambda wrap: xm.agreement(wrap(np.stack([TRUE, PRED])), "ari")[0, 1],
    "relabel": lambda wrap: xm.Contingency().update(TRUE, PRED).matching().relabel(wrap(PRED))[3],
    "mean": lambda wrap: MeanScore("purity")(wrap(PRED.reshape(2, 3)), wrap(TRUE.reshape(2, 3))),
    "points": lambda wrap: InternalScore("DB")(wrap(X), wrap(PRED)),
}


class Tagged(torch.Tensor):
    """A subclass with memory of its own, as torchvision's and MONAI's are."""


@pytest.fixture(scope="module")
def process_group():
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def make_dtensor(tensor, placement):
    return DTensor.from_local(tensor, init_device_mesh(tensor.device.type, (1,)), [placement])


def make_async_tensor(tensor):
    gathered = getattr(collectives, "all_gather_single", collectives.all_gather_tensor)(
        tensor, 0, dist.group.WORLD
    )
    assert isinstance(gathered, collectives.AsyncCollectiveTensor)
    return gathered


SUPPORTED_WRAPPERS = {
    "replicated": lambda x: make_dtensor(x, Replicate()),
    "collective": make_async_tensor,
    "subclass": lambda x: x.as_subclass(Tagged),
    "negated view": lambda x: (-x)._neg_view() if x.is_signed() else x,
}
UNSUPPORTED_WRAPPERS = {
    "sharded": (lambda x: make_dtensor(x, Shard(0)), "full_tensor"),
    "sparse": (torch.Tensor.to_sparse, "to_dense"),
    "nested": (lambda x: torch.nested.as_nested_tensor([x, x], layout=torch.jagged), "groups="),
    "unknown wrapper": (lambda x: TwoTensor(x, x.clone()), "does not expose its memory"),
}


@pytest.fixture(params=["torch", "triton"])
def device(request, select_backend):
    """A backend, with a check after the test that Triton received only plain tensors."""
    with record_launches(torch_operations=False) as launches:
        yield select_backend(request.param)
    for launch in launches.triton:
        for tensor in filter(torch.is_tensor, launch.arguments):
            assert (type(tensor), tensor.is_neg()) == (torch.Tensor, False)


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("wrapper", SUPPORTED_WRAPPERS)
def test_wrapped_tensors_score_as_plain_tensors(device, wrapper, call):
    expected = CALLS[call](lambda values, dtype=None: torch.tensor(values, dtype=dtype))
    actual = CALLS[call](
        lambda values, dtype=None: SUPPORTED_WRAPPERS[wrapper](device(values).to(dtype))
    )
    assert type(actual) is torch.Tensor
    device.assert_close(actual, expected, rtol=1e-6)


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("wrapper", UNSUPPORTED_WRAPPERS)
def test_unsupported_tensors_raise_with_the_argument_name(device, wrapper):
    wrap, remedy = UNSUPPORTED_WRAPPERS[wrapper]
    with warnings.catch_warnings(action="ignore"):  # torch's, about prototype layouts
        labels, features = wrap(device(PRED)), wrap(device(X))
    with pytest.raises(TypeError, match=f"labels_pred is a.*{remedy}"):
        xm.adjusted_rand_score(device(TRUE), labels)
    with pytest.raises(TypeError, match=f"X is a.*{remedy}"):
        xm.calinski_harabasz_score(features, PRED)


def test_hard_scores_run_inside_grad_and_raise_inside_vmap(device):
    table = xm.Contingency(3, 3)

    def compute_loss(logits, true):
        table.update(true, 2 * logits, cluster_axis=1)
        scores = xm.adjusted_rand_score(true, logits.argmax(1)), xm.r_squared_index(logits, PRED)
        return logits.square().sum(), scores

    logits = device(np.eye(3)[PRED])
    gradient, scores = torch.func.grad(compute_loss, has_aux=True)(logits, device(TRUE))
    device.assert_close(torch.stack([*scores, table.score("ari")]), [ARI, 1, ARI])
    device.assert_close(gradient, 2 * np.eye(3)[PRED])
    with pytest.raises(TypeError, match=r"batched by torch\.vmap.*axis="):
        torch.vmap(xm.adjusted_rand_score)(device([TRUE, TRUE]), device([PRED, PRED]))
