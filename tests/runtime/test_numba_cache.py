"""numba's disk cache never changes a value and never raises; nor does Ctrl-C break numba."""

import shutil
import signal
from pathlib import Path

import pytest
from support.helpers import make_labels, run_python

import xmetrics as xm

pytestmark = pytest.mark.slow

DECODE_LOGITS = """import numpy as np, xmetrics as xm
from xmetrics._kernels.labels.numba.label_decoding import decode_logits
print(*decode_logits(np.array([[[[np.nan, 0], [0, 1]]]]), 0, None).ravel())"""


@pytest.fixture(scope="module")
def warm_package(tmp_path_factory):
    directory = tmp_path_factory.mktemp("warm")
    shutil.copytree(
        Path(xm.__file__).parent, directory / "xmetrics", ignore=lambda *_: ["__pycache__"]
    )
    assert run_kernel_in_subprocess(directory) == ["-2", "1"]
    assert list(directory.rglob("*.nbc"))
    return directory


@pytest.fixture
def package(warm_package, tmp_path):
    return shutil.copytree(warm_package, tmp_path / "copy")


def run_kernel_in_subprocess(directory, prelude=""):
    return run_python(
        prelude + DECODE_LOGITS, PYTHONPATH=str(directory), NUMBA_CACHE_DIR=""
    ).split()


def change_inlined_constant(package):
    (source,) = [path for path in package.rglob("*.py") if "\nINVALID_ID = -2" in path.read_text()]
    assert source.parent.name != "numba"
    source.write_text(source.read_text().replace("\nINVALID_ID = -2", "\nINVALID_ID = -20"))


def test_a_change_to_another_file_recompiles(package):
    change_inlined_constant(package)
    assert run_kernel_in_subprocess(package) == ["-20", "1"]


def test_a_failed_write_raises_nothing_and_leaves_no_stale_entry(package):
    disk_full = """from numba.core.caching import IndexDataCacheFile
from unittest.mock import patch
patch.object(IndexDataCacheFile, "_save_data", side_effect=OSError(28, "No space left")).start()
"""
    change_inlined_constant(package)
    assert (
        run_kernel_in_subprocess(package, disk_full)
        == run_kernel_in_subprocess(package)
        == ["-20", "1"]
    )


@pytest.mark.parametrize(("pattern", "content"), [("*.nbi", b""), ("*.nbc", b"\x80\x04damaged")])
def test_damaged_files_are_replaced(package, pattern, content):
    for path in package.rglob(pattern):
        path.write_bytes(content)
    assert run_kernel_in_subprocess(package) == ["-2", "1"]
    assert any(path.read_bytes() != content for path in package.rglob(pattern))


def test_ctrl_c_inside_a_kernel_is_a_keyboard_interrupt():
    true, pred = make_labels(60_000, 30)
    xm.v_measure_score(true, pred)
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(20):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
                while True:
                    xm.v_measure_score(true, pred)
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)


def test_ctrl_c_during_the_numba_import_leaves_it_usable():
    code = """import signal, sys, threading, xmetrics as xm
class Interrupter:
    def find_spec(self, name, *_):
        if name == "numba.core.typed_passes":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
try:
    xm.rand_score([0, 1], [0, 1])
except KeyboardInterrupt:
    print("interrupted", xm.rand_score([0, 1], [0, 1]))"""
    assert run_python(code, XMETRICS_KERNELS="tuned").split() == ["interrupted", "1.0"]
