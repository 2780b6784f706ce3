"""Triton implementations of the feature kernels, for GPU tensors and CuPy arrays."""
