"""The error that users are meant to see."""


class InputError(Exception):
    """A bad call or bad input. The command line prints the message and exits with status 2."""
