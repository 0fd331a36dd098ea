"""Plain records that cross layers and processes."""
