"""Opening a store, its migrations, and the one order of all writes."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import (
    URL,
    Column,
    Connection,
    Insert,
    Row,
    Select,
    Table,
    exc,
    make_url,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite

from newsrank.core.errors import UserError
from newsrank.store import schema
from newsrank.store.connections import postgres_engine, sqlite_engine

DEFAULT_URL = "sqlite:///newsrank.db"
OUTAGE_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
VALUES_PER_QUERY = 2000

_URL_HINT = "Give sqlite:///FILE or postgresql://USER@HOST/DATABASE."
_POSTGRES_MIGRATION_LOCK = 0x6E657773  # "news"


class Database:
    """An open store, migrated to this release's tables.

    Args:
        url: SQLAlchemy's, for SQLite or PostgreSQL, or the path of an SQLite file.
        create: Whether to make an SQLite file that does not exist.
    """

    def __init__(self, url: str, create: bool = True) -> None:
        address = _parse_url(url)
        self.is_sqlite = address.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self.engine = sqlite_engine(address)
            _require_file(Path(str(address.database)), create)
        else:
            self.engine = postgres_engine(address)
        self._dialect_insert = sqlite.insert if self.is_sqlite else postgresql.insert
        self._seq_connection: Connection | None = None
        try:
            self._migrate()
        except exc.DBAPIError as error:
            cause = str(error.orig).splitlines()[0]
            raise UserError(f"The store {address} can't be opened: {cause}") from None
        except CommandError as error:
            raise UserError(
                f"The store {address} is from a newer release, or is another program's ({error})."
            ) from None
        with self.engine.connect() as db:
            self._salt: bytes = db.scalars(select(schema.head.c.salt)).one().encode()

    def _migrate(self) -> None:
        folder = Path(__file__).with_name("migrations")
        config = Config()
        config.set_main_option("script_location", str(folder).replace("%", "%%"))
        with self.engine.begin() as db:
            # Workers that start together take turns.
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_POSTGRES_MIGRATION_LOCK})")
            config.attributes["connection"] = db
            command.upgrade(config, "head")

    def reader_key(self, reader: str) -> int:
        """A salted hash, which stands for a reader wherever the id itself must not be kept."""
        digest = hashlib.blake2b(reader.encode(), digest_size=8, key=self._salt).digest()
        return int.from_bytes(digest, signed=True)

    def last_seq(self) -> int:
        """The last committed seq.

        It is asked before every answer, so it keeps a connection. Only one thread may call it.
        """
        try:
            if self._seq_connection is None:
                connection = self.engine.connect()
                self._seq_connection = connection.execution_options(isolation_level="AUTOCOMMIT")
            return self._seq_connection.exec_driver_sql("SELECT seq FROM head").scalar_one()
        except exc.SQLAlchemyError:
            if self._seq_connection is not None:
                self._seq_connection.invalidate()
                self._seq_connection.close()
            self._seq_connection = None
            raise

    @contextmanager
    def write(self, seqs: int = 1, control: bool = False) -> Iterator[tuple[Connection, int]]:
        """Yields a transaction, and the first of its new seqs.

        It holds the lock on `head` until it commits. So seqs become visible in order, and a
        follower misses none.

        Args:
            seqs: How many to take. A write that no worker follows takes 0.
            control: Whether it changes rules, models or flights.
        """
        head = schema.head.c
        advance = update(schema.head).values(seq=head.seq + seqs)
        if control:
            advance = advance.values(control=head.seq + seqs)
        with self.engine.begin() as db:
            if self.is_sqlite:  # which has RETURNING only from 3.35
                db.execute(advance)
                last = db.exec_driver_sql("SELECT seq FROM head").scalar_one()
            else:
                last = db.execute(advance.returning(head.seq)).scalar_one()
            yield db, last - seqs + 1

    def insert_or_skip(self, table: Table) -> Insert:
        """An insert that skips the rows whose key is taken."""
        return self._dialect_insert(table).on_conflict_do_nothing()

    def insert_or_replace(self, table: Table) -> Insert:
        """An insert that replaces the rows whose key is taken."""
        insert = self._dialect_insert(table)
        names = [column.name for column in table.c if not column.primary_key]
        return insert.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={name: insert.excluded[name] for name in names},
        )

    def rows(self, query: Select) -> list[Row]:
        with self.engine.connect() as db:
            return list(db.execute(query))

    def close(self) -> None:
        if self._seq_connection is not None:
            self._seq_connection.close()
        self.engine.dispose()


def _parse_url(url: str) -> URL:
    if "://" not in url:
        url = f"sqlite:///{url}"
    try:
        address = make_url(url.replace("postgres://", "postgresql://", 1))
    except (exc.ArgumentError, ValueError):
        raise UserError(f"The store is not a URL. {_URL_HINT}") from None
    backend = address.get_backend_name()
    is_sqlite_file = backend == "sqlite" and address.database not in (None, "", ":memory:")
    if not is_sqlite_file and backend != "postgresql":
        raise UserError(f"The store {address} is not supported. {_URL_HINT}")
    return address


def _require_file(path: Path, create: bool) -> None:
    if not create and not path.is_file():
        raise UserError(f"There is no store {path}. Check the path.")
    if not path.exists():
        # It will hold what readers read, so only its owner may open it.
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))


def select_fields(table: Table, names: Iterable[str]) -> Select:
    """The columns that a record is made from, in its order."""
    return select(*(table.c[name] for name in names))


def rows_among(
    db: Connection, query: Select, column: Column, values: Sequence[str | int]
) -> Iterator[Row]:
    """The rows whose `column` is one of `values`, which may be more than one statement takes."""
    for start in range(0, len(values), VALUES_PER_QUERY):
        some = values[start : start + VALUES_PER_QUERY]
        yield from db.execute(query.where(column.in_(some)))
