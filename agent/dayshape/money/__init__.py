"""Prices, and batteries that are run against them."""
