"""The errors that the command line prints as one line."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause and, where there is one, the fix."""


class DamagedFile(UserError):
    """A file of ours that is not as it was written."""
