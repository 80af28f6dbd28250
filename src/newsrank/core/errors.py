"""The ways in which a job ends early with one message, and no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the input. The message names the place, the cause and the cure."""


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
    close = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(
        f"There is no {kind} {name!r}.{hint} Choose from: {', '.join(choices) or 'none'}."
    )
