"""The kinds of value that come from outside, and how large each may be."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

MAX_LIST = 5000  # ids in a history, or candidates to rank
MAX_PAGED = 1000  # places over all the pages of a list

NO_NUL = r"^[^\x00]*$"  # PostgreSQL can't store it
Id = Annotated[str, Field(min_length=1, max_length=512, pattern=NO_NUL)]
Name = Annotated[str, Field(max_length=200, pattern=NO_NUL)]

_EARLIEST = datetime(1800, 1, 1, tzinfo=UTC)
_LATEST = datetime(3000, 1, 1, tzinfo=UTC)
Time = Annotated[AwareDatetime, Field(ge=_EARLIEST, le=_LATEST)]


class Body(BaseModel):
    """A record from outside. Unknown fields are refused."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)
