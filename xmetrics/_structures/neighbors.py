"""The result of a nearest-neighbour search."""

from typing import NamedTuple

from .._backends import Array


class Neighbors(NamedTuple):
    """The nearest neighbours of each query, as `find_neighbors` returns them.

    Attributes
    ----------
    indices : integer array of shape (n_queries, n_neighbors)
        Row indices of the neighbours, nearest first. Equal distances are in order of index.
    distances : float array of shape (n_queries, n_neighbors)
        The distances to those neighbours.
    """

    indices: Array
    distances: Array
