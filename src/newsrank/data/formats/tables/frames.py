"""The typed columns of a data frame or a Parquet file, as text."""

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.formats.tables.roles import ID_ROLES, LIST_ROLE, LIST_SEPARATOR

# Up to these, a float holds every whole number.
_LARGEST_EXACT: dict[type, int] = {pl.Float32: 2**24, pl.Float64: 2**53}


def unnested(frame: pl.DataFrame) -> pl.DataFrame:
    """With each field of a struct as a column, named as in "page.url"."""
    while structs := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(structs, separator=".")
    return frame


def column_as_text(values: pl.Series, role: str, source: str) -> pl.Series:
    if values.dtype == pl.List:
        lists = values.cast(pl.List(pl.String)).list
        return lists.join(LIST_SEPARATOR) if role == LIST_ROLE else lists.first()
    if values.dtype.is_float():
        return _floats_as_text(values.fill_nan(None), role, source)
    return values.cast(pl.String)


def _floats_as_text(values: pl.Series, role: str, source: str) -> pl.Series:
    """pandas holds whole numbers as floats when some are missing. The id 7.0 is "7"."""
    if role in ID_ROLES and (values.abs() > _LARGEST_EXACT[values.dtype.base_type()]).any():
        raise UserError(
            f"{source}: the ids in {values.name!r} were rounded to floating point. "
            "Load them as text."
        )
    if (values == values.round()).all():
        values = values.cast(pl.Int64)
    return values.cast(pl.String)
