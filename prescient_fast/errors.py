"""The error that the command line prints as one line."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause and, where there is one, the fix."""
