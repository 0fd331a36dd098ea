"""Collecting and training many homes."""
