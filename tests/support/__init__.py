"""Backends, data, references and probes that the tests share."""
