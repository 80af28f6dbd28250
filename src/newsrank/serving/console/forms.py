"""Reading what an editor typed, within the same limits as the API's."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

from fastapi import Query
from pydantic import BaseModel, ValidationError

from newsrank.core.errors import UserError
from newsrank.serving.http.refusals import describe_invalid
from newsrank.serving.messages import User

SearchText = Annotated[User, Query()]
Parsed = TypeVar("Parsed", bound=BaseModel)


def parse(schema: type[Parsed], fields: Mapping[str, object]) -> Parsed:
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise UserError(describe_invalid(error.errors()[0])) from None
