"""The tables.

Times are microseconds since 1970, in UTC. `seq` orders every change that a worker must follow.
The `id` of a rule, a deployment or a flight is the seq of the write that made it.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
)

metadata = MetaData()

# One row, which every write locks.
head = Table(
    "head",
    metadata,
    Column("salt", Text, primary_key=True),
    Column("seq", BigInteger),
    Column("control", BigInteger),  # the seq of the last change to rules, models or flights
)

articles = Table(
    "articles",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, index=True),
    Column("title", Text),
    Column("abstract", Text),
    Column("category", Text),
    Column("subcategory", Text),
    Column("url", Text),
    Column("market", Text),
    Column("entities", JSON),
    Column("mentions", JSON),
    Column("published", BigInteger),
    Column("born", BigInteger),
    Column("deleted", Boolean),
    Column("updated", BigInteger),
    Column("expires", BigInteger),
    Column("same_as", Text, index=True),
    # Where its fields came from: see `ArticleRow`.
    Column("source", Text),
    Column("put_fields", JSON),
    Column("as_of", BigInteger),
    Column("page", BigInteger),
    Index("ix_articles_page", "page", "source"),
)

events = Table(
    "events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, index=True),
    Column("kind", SmallInteger),
    Column("reader", Text, index=True),
    Column("article", Text),
    Column("time", BigInteger),
    Column("request_id", Text),
    Column("received", BigInteger, index=True),
)

erasures = Table(
    "erasures",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),  # see `Database.reader_key`
    Column("seq", BigInteger, index=True),
    Column("time", BigInteger),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger),
    Column("content", LargeBinary),
)

# The datasets whose articles have been added.
seeds = Table(
    "seeds",
    metadata,
    Column("fingerprint", Text, primary_key=True),
)

answers = Table(
    "answers",
    metadata,
    Column("request_id", Text, primary_key=True),
    Column("time", BigInteger, index=True),
    Column("reader", Text, index=True),
    Column("market", Text),
    Column("route", Text),
    Column("model", Text),
    Column("version", Text),
    Column("flight", BigInteger),
    Column("arm", Text),
    Column("milliseconds", Float),
    Column("failed", Boolean),
    Column("has_pins", Boolean),
    Column("items", JSON),
)

# Each reader's first answer in a flight.
assignments = Table(
    "assignments",
    metadata,
    Column("flight", BigInteger, primary_key=True, autoincrement=False),
    Column("reader", Text, primary_key=True, index=True),
    Column("arm", Text),
    Column("market", Text),
    Column("time", BigInteger),
)

rules = Table(
    "rules",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("rule", JSON),
    Column("created", BigInteger),
    Column("expires", BigInteger),
    Column("undone", BigInteger),
    Column("undone_by", Text),
)

models = Table(
    "models",
    metadata,
    Column("version", Text, primary_key=True),
    Column("name", Text),
    Column("path", Text),
    Column("added", BigInteger),
)

deployments = Table(
    "deployments",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("market", Text),
    Column("version", Text),
    Column("time", BigInteger),
    Column("at_start", Boolean),  # by a command line, not by a swap
    Column("undone", BigInteger),
)

flights = Table(
    "flights",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", Text),
    Column("salt", Text),
    Column("markets", JSON),
    Column("arms", JSON),
    Column("started", BigInteger),
    Column("stopped", BigInteger),
)

# The events of the datasets that servers were seeded with, as Parquet files.
seeded_events = Table(
    "seeded_events",
    metadata,
    Column("fingerprint", Text, primary_key=True),  # the dataset's
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("received", BigInteger),
    Column("content", LargeBinary),
)

feeds = Table(
    "feeds",
    metadata,
    # A salted hash, since the address may hold a token.
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("polled", BigInteger),  # when the last poll ended
    Column("held_until", BigInteger),  # by a poll under way, or by Retry-After
    Column("turn", Text),  # of the poll under way
    Column("etag", Text),
    Column("last_modified", Text),
)

receipts = Table(
    "receipts",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),  # a salted hash
    Column("time", BigInteger, index=True),
)

ended_sessions = Table(
    "ended_sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires", BigInteger),
)

# A row outlasts its copy, to tell the version again when its folder comes back.
copies = Table(
    "copies",
    metadata,
    Column("version", Text, primary_key=True),
    Column("digest", Text),  # of the model's settings, values and weights
    Column("used", BigInteger),  # when it was last written or chosen; null once it is pruned
    Column("layout", Text),  # null unless the copy is whole
)

parts = Table(
    "parts",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("content", LargeBinary),
)

copy_parts = Table(
    "copy_parts",
    metadata,
    Column("version", Text, primary_key=True),
    Column("hash", Text, primary_key=True, index=True),
)

# The trigger `drop_erased_reader` deletes a reader's rows as their key enters `erasures`.
copy_readers = Table(
    "copy_readers",
    metadata,
    Column("version", Text, primary_key=True),
    Column("tensor", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("key", BigInteger, index=True),  # see `Database.reader_key`
    Column("id", LargeBinary),  # as UTF-8: a dataset's id may hold a NUL, and PostgreSQL's text not
    Column("vector", LargeBinary),
)

starts = Table(
    "starts",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),  # a seq
    Column("launch", Text, index=True),  # see `Options.launch`; the first release kept none
    Column("market", Text),
    Column("path", Text),
    Column("version", Text),
    Column("is_first", Boolean),  # of its market on the command line
)

# Always empty.
trial_writes = Table("trial_writes", metadata, Column("filler", LargeBinary))
