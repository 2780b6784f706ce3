"""Plain values encoded as uint8 tensors, since torchmetrics' states must be tensors."""

import functools
import io
import json
from collections.abc import Callable, Iterator
from typing import Any, override

import numpy as np
import torch

_LENGTH_BYTES = 8


def _encode_bytes(data: bytes, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy()).to(device)


def _decode_bytes(tensor: torch.Tensor) -> bytes:
    # A wrapper's `set_dtype` casts every state, but all float types hold bytes exactly.
    return tensor.to("cpu", torch.uint8).numpy().tobytes()


# A compute group asks for the same line after each update, and a copy to a GPU would synchronise.
_encode_bytes_cached = functools.lru_cache(maxsize=256)(_encode_bytes)


def write_line(value: Any, device: torch.device) -> torch.Tensor:
    """Return `value` as a line of JSON in a 1-D uint8 tensor. Lines may be concatenated."""
    return _encode_bytes_cached(json.dumps(value).encode() + b"\n", device)


def read_lines(tensor: torch.Tensor) -> list[Any]:
    """Return the values in concatenated results of `write_line`."""
    return [json.loads(line) for line in _decode_bytes(tensor).splitlines()]


def write_record(value: Any, device: torch.device) -> torch.Tensor:
    """Return a 1-D uint8 tensor of `value`, which `torch.load(weights_only=True)` must accept.

    A record starts with its length, so records may be concatenated or padded with zeros.
    """
    file = io.BytesIO()
    torch.save(value, file)
    return _encode_bytes(file.tell().to_bytes(_LENGTH_BYTES, "little") + file.getvalue(), device)


def read_records(tensor: torch.Tensor) -> Iterator[Any]:
    """Yield the values in concatenated results of `write_record`, with tensors on the CPU."""
    file = io.BytesIO(_decode_bytes(tensor))
    while length := int.from_bytes(file.read(_LENGTH_BYTES), "little"):
        yield torch.load(io.BytesIO(file.read(length)), map_location="cpu", weights_only=True)


def gather_records(
    value: Any, gather: Callable[..., Any], group: Any, device: torch.device
) -> list[Any]:
    """Return the `value` of every rank. `gather` is a `dist_sync_fn`, and may need equal shapes."""
    record = write_record(value, device)
    lengths = gather(torch.tensor([len(record)], device=device), group=group)
    padded = torch.nn.functional.pad(record, (0, max(map(int, lengths)) - len(record)))
    return [decoded for tensor in gather(padded, group=group) for decoded in read_records(tensor)]


class AnyShape(torch.Tensor):
    """A tensor that `torch.distributed.checkpoint` saves as bytes, and replaces when it loads.

    It would load a plain one in place, but a new metric does not know the shapes of its counts.
    """

    def __create_write_items__(self, name: str, value: Any) -> list[Any]:
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        return [WriteItem(MetadataIndex(name), WriteItemType.BYTE_IO)]

    @override
    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.detach().clone()

    @override
    def __reduce_ex__(self, protocol: Any) -> Any:
        # Files hold a plain tensor, which loads with weights_only=True and without xmetrics.
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
