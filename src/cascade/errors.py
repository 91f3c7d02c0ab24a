"""The one error that users are meant to see."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names the cause, and is shown with no traceback."""
