"""The backend for any other library, which it uses only through the array API standard."""

from dataclasses import dataclass
from typing import override

import numpy as np

from .base import Array, Backend


@dataclass(frozen=True, eq=False)
class StandardBackend(Backend):
    @override
    def get_strides(self, x: Array) -> None:
        return None

    @override
    def to_numpy(self, x: Array) -> Array:
        return np.from_dlpack(x, device="cpu")

    @override
    def from_numpy(self, x: Array) -> Array:
        if x.dtype == np.float64 and not self.has_float64:
            x = x.astype(np.float32)
        if x.dtype == np.int64 and not self.has_int64:
            if not np.array_equal(x, x.astype(np.int32)):
                raise OverflowError(
                    f"The values need int64, which device {self.device} lacks. Use NumPy arrays."
                )
            x = x.astype(np.int32)
        return self.xp.asarray(x, device=self.device)


def make_standard_backend(array: Array) -> StandardBackend:
    xp = array.__array_namespace__()
    dtypes = xp.__array_namespace_info__().dtypes(device=array.device)
    return StandardBackend(
        xp,
        array.device,
        library=xp.__name__,
        can_validate_eagerly=True,
        has_float64="float64" in dtypes,
        has_int64="int64" in dtypes,
    )
