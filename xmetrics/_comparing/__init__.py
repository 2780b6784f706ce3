"""Model selection, comparison and per-cluster reports, built on the scores."""
