"""The one kind of error that reaches a user as a message instead of a traceback."""


class UserError(Exception):
    """Something the user can put right. The text says where, what, and how to fix it."""
