"""The host time of a GPU step: Python alone, with each Triton launch replaced by a no-op.

It needs no GPU. On the CPU, tensors take the path of a GPU.
"""

from dataclasses import replace
from unittest import mock

import torch
from measure import time_call

import xmetrics as xm
from xmetrics._backends import torch_backend
from xmetrics.torchmetrics import MeanScore, PooledScore

SAMPLE_COUNT, LABEL_COUNT = 4096, 10
ROUND_COUNT = 40  # the fastest counts, since other processes only add time


def list_steps(device):
    """Return the name and the call for each step."""
    true, pred = torch.randint(LABEL_COUNT, (2, SAMPLE_COUNT), device=device)
    logits = torch.rand(SAMPLE_COUNT, LABEL_COUNT, device=device)
    items = pred.view(4, -1), true.view(4, -1)
    sizes = {"n_classes": LABEL_COUNT, "n_clusters": LABEL_COUNT}
    table, logit_table = xm.Contingency(**sizes), xm.Contingency(**sizes, cluster_axis=1)
    pooled, mean = PooledScore("nmi", **sizes).to(device), MeanScore("nmi", **sizes).to(device)
    return [
        ("`update`, from labels", lambda: table.update(true, pred)),
        ("`update`, from logits", lambda: logit_table.update(true, logits)),
        ("V-measure", lambda: xm.v_measure_score(true, pred, **sizes)),
        ("`PooledScore.update`", lambda: pooled.update(pred, true)),
        ("`PooledScore.forward`", lambda: pooled(pred, true)),
        ("`MeanScore.update`", lambda: mean.update(*items)),
    ]


def skip_launch(*_):
    """Stand in for `run_kernel`. A mock would take longer than the step."""


def measure_host_times(library, device):
    """Yield a record of the Triton launches and the host time of each step, always in torch."""
    from xmetrics._runtime import triton_launch

    cpu = torch.device("cpu")
    backend = replace(
        torch_backend.make_torch_backend(cpu),
        kernel_provider="triton",
        is_numpy_viewable=False,
        can_validate_eagerly=False,
    )
    with (
        mock.patch.dict(torch_backend._EAGER_BACKENDS, {cpu: backend}),
        mock.patch.object(triton_launch, "run_kernel", skip_launch),
    ):
        for name, call in list_steps(device):
            seconds = min(time_call(call, 50)[0] for _ in range(ROUND_COUNT))
            with mock.patch.object(triton_launch, "run_kernel") as run_kernel:
                call()
            yield {"name": name, "seconds": seconds, "launch_count": run_kernel.call_count}
