"""Users' files and the weather service to stored readings."""
