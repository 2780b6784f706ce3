"""The backend for JAX arrays and tracers, on one device or sharded."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from .base import HOST_TYPES, NO_SCOPE, Array, Backend

# The widest float dtype of the user's JAX mode, saved while `JaxBackend.scope` enables 64-bit mode.
_USER_FLOAT: ContextVar[Any] = ContextVar("user_float", default=None)


@dataclass(frozen=True, eq=False)
class JaxBackend(Backend):
    user_float: Any = np.float32  # the dtype of results
    explicit_mesh: Any = None  # the arrays' mesh, if it has explicit axes

    @override
    def with_gradients(self) -> Backend:
        return replace(self, is_differentiable=self.is_traced)  # only tracers carry gradients

    def inherit_mesh(self, other: JaxBackend) -> JaxBackend:
        """Return this backend, with the explicit mesh of `other` if it has none itself."""
        return replace(self, explicit_mesh=self.explicit_mesh or other.explicit_mesh)

    @contextmanager
    @override
    def scope(self) -> Iterator[None]:
        token = _USER_FLOAT.set(self.user_float)
        try:
            with sys.modules["jax"].enable_x64(True), self._use_automatic_sharding():
                yield
        finally:
            _USER_FLOAT.reset(token)

    def _use_automatic_sharding(self) -> AbstractContextManager[Any]:
        """Return a context manager that makes the explicit mesh axes automatic.

        With explicit axes, every scatter, sort and product would have to specify its sharding.
        """
        if self.explicit_mesh is None or self.is_numpy_viewable:
            return NO_SCOPE
        sharding, mesh = sys.modules["jax"].sharding, self.explicit_mesh
        axis_types = dict.fromkeys(mesh.explicit_axes, sharding.AxisType.Auto)
        return sharding.use_abstract_mesh(mesh.abstract_mesh.update_axis_types(axis_types))

    def restore_sharding(self, x: Array) -> Array:
        """Return `x`, computed within `scope`, replicated over the user's explicit mesh axes."""
        jax = sys.modules["jax"]
        if self.explicit_mesh is None or not jax.typeof(x).sharding.mesh.auto_axes:
            return x
        with jax.sharding.use_abstract_mesh(self.explicit_mesh.abstract_mesh):
            if self.is_traced:
                return jax.reshard(x, jax.P())
            return jax.device_put(x, jax.NamedSharding(self.explicit_mesh, jax.P()))

    @override
    def get_strides(self, x: Array) -> None:
        return None

    @override
    def to_numpy(self, x: Array) -> Array:
        host_array = np.asarray(x)
        return host_array.astype(np.float32) if x.dtype == self.xp.bfloat16 else host_array

    @override
    def from_numpy(self, x: Array) -> Array:
        return sys.modules["jax"].device_put(x, self.device)

    @override
    def view(self, x: Array) -> Array:
        if self.is_numpy_viewable:
            return self.to_numpy(x)
        jax = sys.modules["jax"]
        if jax.typeof(x).sharding.mesh.explicit_axes:
            x = jax.reshard(x, jax.P())  # within `scope`, this leaves the sharding to the compiler
        return x if self.is_differentiable else jax.lax.stop_gradient(x)

    @override
    def convert_result(self, x: Array) -> Any:
        x = np.asarray(x) if isinstance(x, float) else x
        x = x.astype(self.user_float) if x.dtype == np.float64 else x
        is_on_host = isinstance(x, HOST_TYPES)
        return self.from_numpy(np.asarray(x)) if is_on_host else self.restore_sharding(x)

    @override
    def matmul(self, a: Array, b: Array) -> Array:
        # `@` fixes its result dtype, which the backward pass truncates outside 64-bit mode.
        return sys.modules["jax"].lax.batch_matmul(a, b)

    @override
    def convert_counts(self, x: Array) -> Any:
        if self.user_float == np.float64 or x.dtype != np.int64:
            return self.convert_result(x)
        # Outside its 64-bit mode JAX would add these in 32 bits, and overflow.
        if self.is_traced:
            return self.convert_result(x.astype(self.user_float))
        return self.convert_result(x.astype(np.int32)) if x.sum() < 2**31 else np.asarray(x)


def get_user_float() -> Any:
    """Return the widest float dtype of the user's JAX mode."""
    return _USER_FLOAT.get() or sys.modules["jax"].dtypes.canonicalize_dtype(np.float64)


def make_jax_backend(array: Array) -> JaxBackend:
    """Return the backend of a JAX array or tracer. Its device is None unless there is just one."""
    import jax

    is_traced = isinstance(array, jax.core.Tracer)
    devices = () if is_traced else array.devices()
    mesh = getattr((jax.typeof(array) if is_traced else array).sharding, "mesh", None)
    is_on_cpu = {device.platform for device in devices} == {"cpu"}
    return JaxBackend(
        jax.numpy,
        # An array that is committed to one device cannot be combined with a sharded one.
        device=next(iter(devices)) if len(devices) == 1 else None,
        library="jax",
        is_numpy_viewable=is_on_cpu,
        can_validate_eagerly=is_on_cpu,
        is_traced=is_traced,
        user_float=get_user_float(),
        explicit_mesh=mesh if mesh is not None and mesh.explicit_axes else None,
    )
