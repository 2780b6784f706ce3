"""numba implementations of the feature kernels, for NumPy arrays."""
