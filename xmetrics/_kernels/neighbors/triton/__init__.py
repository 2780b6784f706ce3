"""Triton implementations of the neighbour kernels."""
