"""A history file's bytes to series of values in time.

Most kinds become `rows` of text, which pass the one `table` reader: `layout` finds the header,
`columns` and `times` choose what to read, and `cells` reads it.
"""
