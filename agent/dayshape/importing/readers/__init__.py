"""Any kind of history file to series of values in time."""
