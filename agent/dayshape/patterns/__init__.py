"""A day's mixture, divergence between days, and clustering. No I/O."""
