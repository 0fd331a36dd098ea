"""Users' files to readings."""
