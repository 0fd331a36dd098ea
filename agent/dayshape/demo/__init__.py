"""A simulated home and an embedded broker."""
