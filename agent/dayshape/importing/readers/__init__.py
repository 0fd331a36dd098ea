"""Any kind of history file to series of values in time.

`filetypes` tells what a file is. Most kinds become `rows` of text, which pass the one `table`
reader: `layout` finds the header, `columns` chooses what to read, and `times`, `stamps` and
`numbers` read the cells.
"""
