"""numba implementations of the primitives, for NumPy arrays."""
