"""From an error to the status and the words that the client gets."""

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic_core import ErrorDetails

from newsrank.core.errors import Conflict, NotFound, UserError
from newsrank.store.database import OUTAGE_ERRORS

MAX_FIELD_NAME = 60  # characters shown of a field that the client made up
_HEADERS_BY_STATUS = {
    401: {"www-authenticate": "Bearer"},
    503: {"retry-after": "1"},
}


class Refusal(Exception):
    """A request that is not carried out. `index` is the place of the bad entry in a batch."""

    def __init__(self, status: int, message: str, index: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.index = index


REFUSED_ERRORS = (Refusal, RequestValidationError, UserError, TimeoutError, *OUTAGE_ERRORS)


def refusal_for(error: Exception) -> Refusal:
    """For any of `REFUSED_ERRORS`."""
    match error:
        case Refusal():
            return error
        case RequestValidationError():
            return _invalid_request(error.errors()[0])
        case NotFound():
            return Refusal(404, str(error))
        case Conflict():
            return Refusal(409, str(error))
        case UserError():
            return Refusal(422, str(error))
        case _:
            return Refusal(
                503,
                "The store can't be reached or written, so this may not have been saved. "
                "Send it again.",
            )


def _invalid_request(error: ErrorDetails) -> Refusal:
    if error["type"] == "json_invalid":
        return Refusal(422, "The body is not valid JSON.")
    match error["loc"]:
        case (_, int(index), *_):
            return Refusal(422, describe_invalid(error), index)
        case _:
            return Refusal(422, describe_invalid(error))


def describe_invalid(error: ErrorDetails) -> str:
    """One of pydantic's errors in words, without the value, which may name a reader."""
    steps = []
    for step in error["loc"]:
        if isinstance(step, int):
            steps.append(f"index {step}")
        elif step != "body":
            steps.append(step[:MAX_FIELD_NAME])
    place = " ".join(steps)
    problem = error["msg"].removeprefix("Value error, ")
    return f"{place}: {problem}" if place else problem


def json_refusal(refusal: Refusal) -> JSONResponse:
    body: dict[str, str | int] = {"detail": refusal.message}
    if refusal.index is not None:
        body["index"] = refusal.index
    return JSONResponse(body, refusal.status, _HEADERS_BY_STATUS.get(refusal.status))
