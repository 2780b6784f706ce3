"""Contingency tables: construction, accumulation, merging, matching, scoring and serialization."""
