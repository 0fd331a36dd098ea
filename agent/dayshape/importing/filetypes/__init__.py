"""Each kind of file as blocks of rows, or as series."""
