"""Real processes on loopback: torch.distributed."""

import os
import subprocess
import sys

import pytest
from support.helpers import PRED, ROOT, TRUE

import xmetrics as xm


def launch_two_ranks(script):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    command = [sys.executable, *launcher, *rendezvous, script]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr[-4000:]
    return process.stdout


@pytest.mark.slow
def test_two_ranks_reduce_to_the_pooled_scores():
    assert launch_two_ranks(ROOT / "tests" / "contingency" / "ranks.py").count("passed") == 2


@pytest.mark.slow
def test_the_training_example_runs_under_torchrun():
    assert "2 process(es), 1797 samples" in launch_two_ranks(
        ROOT / "docs" / "examples" / "training_loop.py"
    )


def test_all_reduce_without_processes_is_a_copy():
    table = xm.Contingency(3, 3).update(TRUE, PRED)
    assert table.all_reduce().update(TRUE, TRUE).counts.sum() == 2 * table.counts.sum()
