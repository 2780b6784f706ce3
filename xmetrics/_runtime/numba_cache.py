"""numba's disk cache, made safe against upgrades, damaged files and concurrent writers."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@cache
def _hash_package() -> str:
    """Return a hash of all source files of xmetrics.

    numba's cache key covers only the kernel's file, but kernels inline functions and constants from
    other files.
    """
    digest = hashlib.sha256()
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """A cache file that treats a damaged or mismatched entry as a miss.

    Each entry stores its key, because the index is written first and may point to an older entry.
    """

    def load(self, key: Any) -> Any:
        try:
            stamp, saved_key, data = super().load(key) or (None, None, None)
        except Exception:  # unpickling a damaged file can raise any type
            with suppress(OSError):
                self.flush()
            return None
        return data if (stamp, saved_key) == (self._source_stamp, key) else None

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))


class DiskCache(FunctionCache):  # type: ignore[misc]
    """The cache of one function. Raises RuntimeError if no directory is writable."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = _hash_package(), self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, data: Any) -> None:
        # The kernel is compiled by now, and runs whether or not it can be saved.
        with suppress(OSError, EOFError):
            super().save_overload(signature, data)
