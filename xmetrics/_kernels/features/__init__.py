"""Kernels on features: from points to moments, and to sums of distances."""
