"""The error that users are meant to see."""


class InputError(Exception):
    """A bad call or bad input. The command line prints the message and exits with status 2."""


def first_line(error: BaseException) -> str:
    """As much of a library's error as fits in one of our messages."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]
