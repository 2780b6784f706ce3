"""Synchronisation between the GPU streams that use one accumulator."""

from collections.abc import Callable, Iterable
from typing import Any

from .base import Array, Backend


class StreamOrder:
    """Remembers the stream of the last call. Use it under the accumulator's lock.

    The lock orders the host threads; this class orders the work that they enqueue on the device.
    """

    stream: Any = None

    def wait_for_last_call(
        self, backend: Backend, get_arrays: Callable[[], Iterable[Array]]
    ) -> None:
        """Make the current stream wait for the last call's, before it uses `get_arrays()`."""
        stream = backend.get_current_stream()
        # A graph cannot wait for work outside it. The user must order its replays.
        if stream is None or stream == self.stream or backend.is_capturing():
            return
        if self.stream is not None:
            backend.wait_for_stream(self.stream, get_arrays())
        self.stream = stream
