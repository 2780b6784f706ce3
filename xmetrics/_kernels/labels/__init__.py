"""Kernels on labels: from samples to a table, and from a table to its statistics."""

from types import ModuleType


def import_custom_ops() -> ModuleType:
    """Return the module of the `torch.library` operators, which imports torch."""
    from . import torch_custom_ops

    return torch_custom_ops
