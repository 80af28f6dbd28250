"""The tables. Times are microseconds since 1970, in UTC. `seq` orders every change that a worker must follow."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
)

metadata = MetaData()


def _table(
    name: str, key: tuple[str, ...], indexed: tuple[str, ...] = (), /, **columns: Any
) -> Table:
    made = (
        Column(x, kind, primary_key=x in key, index=x in indexed or None, autoincrement=False)
        for x, kind in columns.items()
    )
    return Table(name, metadata, *made)


# One row. `control` is the seq of the last change to the rules, models or flights.
head = _table("head", ("salt",), salt=Text, seq=BigInteger, control=BigInteger)
articles = _table(
    "articles", ("id",), ("seq",),
    id=Text, seq=BigInteger, title=Text, abstract=Text, category=Text, subcategory=Text, url=Text, market=Text,
    entities=JSON, mentions=JSON, published=BigInteger, born=BigInteger, deleted=Boolean,
)  # fmt: skip
events = _table(
    "events", ("id",), ("seq", "reader", "received"),
    id=Text, seq=BigInteger, kind=SmallInteger, reader=Text, article=Text, time=BigInteger, request_id=Text,
    received=BigInteger,
)  # fmt: skip
# `key` is a salted hash of the reader's id.
erasures = _table("erasures", ("key",), ("seq",), key=BigInteger, seq=BigInteger, time=BigInteger)
snapshots = _table(
    "snapshots", ("kind", "part"), kind=Text, part=Integer, seq=BigInteger, content=LargeBinary
)
seeds = _table("seeds", ("fingerprint",), fingerprint=Text)
answers = _table(
    "answers", ("request_id",), ("time", "reader"),
    request_id=Text, time=BigInteger, reader=Text, market=Text, route=Text, model=Text, version=Text, flight=BigInteger,
    arm=Text, milliseconds=Float, failed=Boolean, has_pins=Boolean, items=JSON,
)  # fmt: skip
assignments = _table(
    "assignments",
    ("flight", "reader"),
    ("reader",),
    flight=BigInteger,
    reader=Text,
    arm=Text,
    market=Text,
    time=BigInteger,
)
rules = _table(
    "rules",
    ("id",),
    id=BigInteger,
    rule=JSON,
    created=BigInteger,
    expires=BigInteger,
    undone=BigInteger,
    undone_by=Text,
)
models = _table("models", ("version",), version=Text, name=Text, path=Text, added=BigInteger)
deployments = _table(
    "deployments",
    ("id",),
    id=BigInteger,
    market=Text,
    version=Text,
    time=BigInteger,
    at_start=Boolean,
    undone=BigInteger,
)
flights = _table(
    "flights",
    ("id",),
    id=BigInteger,
    name=Text,
    salt=Text,
    markets=JSON,
    arms=JSON,
    started=BigInteger,
    stopped=BigInteger,
)
