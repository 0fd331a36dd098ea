"""The history database and the model store."""
