"""Triton implementations of the label kernels, for GPU tensors and CuPy arrays."""
