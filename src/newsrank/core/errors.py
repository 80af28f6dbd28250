"""The ways in which a job ends early with one message, and no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the input. The message names the place, the cause and the cure.

    The library raises it for what its caller can mend, such as a damaged file, an unknown name or
    a setting out of range. The command prints the message alone, and exits with status 2. A
    plug-in may raise it to the same effect.

    Example:
        >>> try:
        ...     newsrank.load("no-such-folder")
        ... except newsrank.UserError as error:
        ...     print(error)
        no-such-folder does not exist. Check the path.
    """


class NotFound(UserError):
    """The thing that was named does not exist."""


class Conflict(UserError):
    """It can't be done as things stand."""


class WorkerLost(RuntimeError):
    """Another process of the job has died."""


class Interrupted(BaseException):
    """A signal stopped the job, after its progress was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`."""
    choices = list(choices)
    similar = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {similar[0]!r}?" if similar else ""
    listed = ", ".join(choices) or "none"
    return UserError(f"There is no {kind} {name!r}.{hint} Choose from: {listed}.")
