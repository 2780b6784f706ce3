"""How each backend of the tests makes arrays, and what its results must look like."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import torch

from support import cupy_double
from xmetrics import _backends
from xmetrics._backends import cupy_backend, jax_backend, torch_backend
from xmetrics._runtime.dispatch import KERNELS

REMOTE_DEVICE_FIELDS = {"is_numpy_viewable": False, "can_validate_eagerly": False}
HAS_CUPY = find_spec("cupy") is not None


@dataclass
class BackendCase:
    __test__ = False

    name: str
    convert: Callable
    validates_eagerly: bool = True  # an invalid sample raises immediately
    supports_64_bit: bool = True  # supports 64-bit input
    returns_float64: bool = True  # returns float64

    def __call__(self, values, dtype=None):
        array = np.asarray(values, dtype)
        if array.dtype.kind not in "biuf":
            return list(values)
        return self.convert(array)

    def can_represent(self, values):
        """Return whether this backend represents `values` without loss."""
        array = np.asarray(values)
        if self.supports_64_bit or array.dtype.kind not in "iuf":
            return True
        return np.array_equal(
            array, array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        )

    def assert_close(self, actual, expected, rtol=1e-9, atol=1e-12, message=""):
        expected = np.asarray(expected, np.float64)
        if not self.returns_float64:
            rtol, atol = max(rtol, 2e-7), max(atol, 1e-44)
        actual = to_numpy(actual)
        assert actual.shape == np.shape(expected), message
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=str(message))


def to_numpy(value):
    return np.asarray((_backends.get_array_backend(value) or _backends.HOST).to_numpy(value))


def _copy_to_tensor(array):
    return torch.from_numpy(array.copy())


def use_numpy_portable(monkeypatch):
    for entry in KERNELS.values():
        monkeypatch.setitem(entry.implementations, "numba", None)
    return BackendCase("numpy-portable", np.asarray)


def override_backend(monkeypatch, module, factory_name, get_changes):
    """Make a backend factory return copies with the fields that `get_changes(backend)` gives."""
    factory = getattr(module, factory_name)

    def make_backend(*arguments):
        backend = factory(*arguments)
        return replace(backend, **get_changes(backend))

    monkeypatch.setattr(module, factory_name, make_backend)


def use_torch_device(monkeypatch, kernel_provider=None):
    """CPU tensors on the path of a GPU: formulas in torch, no eager validation, no NumPy view."""

    def get_changes(backend):
        provider = backend.kernel_provider if backend.is_traced else kernel_provider
        return dict(REMOTE_DEVICE_FIELDS, kernel_provider=provider)

    override_backend(monkeypatch, torch_backend, "make_torch_backend", get_changes)
    monkeypatch.setattr(torch_backend, "_EAGER_BACKENDS", {})
    return BackendCase("torch-device", _copy_to_tensor, validates_eagerly=False)


def use_triton(monkeypatch):
    """The Triton kernels: on the GPU if there is one, otherwise in Triton's interpreter."""
    if torch.cuda.is_available():
        return BACKENDS["torch-cuda"](monkeypatch)
    use_torch_device(monkeypatch, "triton")
    return BackendCase("triton", _copy_to_tensor, validates_eagerly=False)


def use_jax(monkeypatch):
    import jax

    cpu = jax.devices("cpu")[0]
    return BackendCase(
        "jax", lambda a: jax.device_put(a, cpu), supports_64_bit=False, returns_float64=False
    )


def use_jax_device(monkeypatch):
    """JAX arrays on the path of an accelerator. Slow, since each operation compiles."""
    override_backend(monkeypatch, jax_backend, "make_jax_backend", lambda _: REMOTE_DEVICE_FIELDS)
    return BackendCase("jax-device", use_jax(monkeypatch).convert, False, False, False)


def use_strict(monkeypatch):
    import array_api_strict as xp

    return BackendCase("strict", lambda a: xp.asarray(a, device=xp.Device("device1")))


def use_strict_32(monkeypatch):
    import array_api_strict as xp

    def convert(array):
        narrow_dtypes = {"i": np.int32, "u": np.uint32, "f": np.float32}
        array = array.astype(narrow_dtypes[array.dtype.kind]) if array.itemsize == 8 else array
        return xp.asarray(array, device=xp.Device("no_x64"))

    return BackendCase("strict-32", convert, supports_64_bit=False, returns_float64=False)


def use_cupy(monkeypatch):
    import cupy

    return BackendCase("cupy", cupy.asarray, validates_eagerly=False)


def use_cupy_portable(monkeypatch):
    """The portable kernels on CuPy, or on its test double if CuPy is not installed."""
    override_backend(
        monkeypatch, cupy_backend, "get_cupy_backend", lambda _: {"kernel_provider": None}
    )
    return BackendCase("cupy", import_cupy(monkeypatch).asarray, validates_eagerly=False)


def use_cupy_triton(monkeypatch):
    """The Triton kernels on CuPy, or interpreted on its test double if CuPy is not installed."""
    if not HAS_CUPY:
        cupy_double.interpret_launches(monkeypatch)
    return BackendCase("cupy", import_cupy(monkeypatch).asarray, validates_eagerly=False)


def import_cupy(monkeypatch):
    return import_module("cupy") if HAS_CUPY else cupy_double.install(monkeypatch)


BACKENDS = {
    "numpy": lambda _: BackendCase("numpy", np.asarray),
    "numpy-portable": use_numpy_portable,
    "torch": lambda _: BackendCase("torch", _copy_to_tensor),
    "torch-device": use_torch_device,
    "torch-cuda": lambda _: BackendCase(
        "torch-cuda", lambda a: _copy_to_tensor(a).cuda(), validates_eagerly=False
    ),
    "triton": use_triton,
    "jax": use_jax,
    "jax-device": use_jax_device,
    "strict": use_strict,
    "strict-32": use_strict_32,
    "cupy": use_cupy,
    "cupy-portable": use_cupy_portable,
    "cupy-triton": use_cupy_triton,
}
