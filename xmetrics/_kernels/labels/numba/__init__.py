"""numba implementations of the label kernels, for NumPy arrays."""
