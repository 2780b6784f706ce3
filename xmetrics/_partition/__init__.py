"""Internal indices: partitions of points, their mergeable moments, and their distance sums."""
