"""Kernels that find the nearest neighbours of points, and reduce them."""
