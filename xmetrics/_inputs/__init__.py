"""Validation of user inputs, and their conversion to arrays and integer ids."""
