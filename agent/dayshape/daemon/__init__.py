"""The resident process. It never imports numpy."""
