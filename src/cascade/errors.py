"""The one error that users are meant to see."""

TOO_DEEP = "it is nested too deeply"  # what a RecursionError means in any reader of settings


class InputError(ValueError):
    """A file or setting cannot be used. The message names the cause, and is shown with no traceback."""
