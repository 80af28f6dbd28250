"""An article's or a reader's id in a request's address."""

from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import Depends, Path, Query, Request
from pydantic import Field, TypeAdapter, ValidationError
from starlette.convertors import PathConvertor, register_url_convertor

from newsrank.data.limits import NO_NUL, Id
from newsrank.serving.http.refusals import Refusal, describe_invalid


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # Starlette's own stops at a line break


register_url_convertor("path", _AnyText())

_AnyId = Annotated[str, Field(min_length=1, pattern=NO_NUL)]
PathId = Annotated[_AnyId, Path()]
QueryId = Annotated[_AnyId, Query()]
_ID = TypeAdapter(Id)


def check_unknown_id(id: str) -> None:
    """One that is known needs no check: a dataset's ids may be longer than a request's."""
    try:
        _ID.validate_python(id)
    except ValidationError as error:
        raise Refusal(422, f"id: {describe_invalid(error.errors()[0])}") from None


async def _require_utf8(request: Request) -> None:
    """Other bytes would be replaced, and the request would succeed for another id."""
    address = request.scope["raw_path"] + b"?" + request.scope["query_string"]
    try:
        unquote_to_bytes(address).decode()
    except UnicodeDecodeError:
        raise Refusal(422, "The id is not percent-encoded UTF-8. Encode it so.") from None


EXACT_ID = [Depends(_require_utf8)]
