"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Bad data, settings or files. The message names the cause, and the command line shows it without a traceback."""
