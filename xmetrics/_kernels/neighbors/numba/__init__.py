"""numba implementations of the neighbour kernels."""
