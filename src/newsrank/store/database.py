"""Connections, migrations, and the one order of all writes."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Table, create_engine, event, exc, make_url, select, update
from sqlalchemy.dialects import postgresql, sqlite

from newsrank.core.errors import UserError
from newsrank.store import schema

DEFAULT_URL = "sqlite:///newsrank.db"
UNAVAILABLE = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
IDS_PER_QUERY = 2000
_PRAGMAS = ("busy_timeout=10000", "journal_mode=WAL", "synchronous=FULL", "secure_delete=ON")
_POSTGRES = {"connect_timeout": 3, "tcp_user_timeout": 5000}
_POSTGRES_SESSION = "SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '30s'"
_MIGRATION_LOCK = 0x6E657773


class Database:
    """`url` is SQLAlchemy's, for SQLite or PostgreSQL, or the path of an SQLite file."""

    def __init__(self, url: str, create: bool = True) -> None:
        try:
            address = make_url(
                url.replace("postgres://", "postgresql://", 1)
                if "://" in url
                else f"sqlite:///{url}"
            )
        except (exc.ArgumentError, ValueError):
            raise UserError(
                "The store is not a URL. Give sqlite:///FILE or postgresql://USER@HOST/DATABASE."
            ) from None
        self.is_local = address.get_backend_name() == "sqlite"
        if self.is_local and address.database not in (None, "", ":memory:"):
            if not (create or Path(str(address.database)).is_file()):
                raise UserError(f"There is no store {address.database}. Check the path.")
            if not Path(str(address.database)).exists():  # it will hold what readers read
                os.close(os.open(str(address.database), os.O_CREAT | os.O_RDWR, 0o600))
        elif address.get_backend_name() != "postgresql":
            raise UserError(
                f"The store {address} is not supported. Give sqlite:///FILE or postgresql://USER@HOST/DATABASE."
            )
        arguments = {} if self.is_local else _POSTGRES
        self.engine = create_engine(
            address,
            hide_parameters=True,
            pool_pre_ping=not self.is_local,
            connect_args=arguments,
            pool_timeout=5,
        )
        event.listen(self.engine, "connect", self._set_up)
        self._watcher: Connection | None = None
        try:
            self._migrate()
        except exc.DBAPIError as error:
            raise UserError(
                f"The store {address} can't be opened: {str(error.orig).splitlines()[0]}"
            ) from None
        except CommandError as error:
            raise UserError(
                f"The store {address} is from a newer release, or is another program's ({error})."
            ) from None
        with self.engine.connect() as db:
            self.salt: str = db.scalars(select(schema.head.c.salt)).one()

    def _set_up(self, connection: Any, _: Any) -> None:
        for statement in (
            [f"PRAGMA {pragma}" for pragma in _PRAGMAS] if self.is_local else [_POSTGRES_SESSION]
        ):
            connection.execute(statement)
        connection.commit()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
        )
        with self.engine.begin() as db:
            db.exec_driver_sql(
                "BEGIN IMMEDIATE"
                if self.is_local
                else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            )
            config.attributes["connection"] = db
            command.upgrade(config, "head")

    def key(self, reader: str) -> int:
        """Stands for a reader wherever the id itself must not be kept."""
        return int.from_bytes(
            hashlib.blake2b(reader.encode(), digest_size=8, key=self.salt.encode()).digest(),
            signed=True,
        )

    def head(self) -> int:
        """The last committed seq. It is asked before every answer, so it keeps a connection; one thread may call it."""
        try:
            self._watcher = self._watcher or self.engine.connect().execution_options(
                isolation_level="AUTOCOMMIT"
            )
            return self._watcher.exec_driver_sql("SELECT seq FROM head").scalar_one()
        except exc.SQLAlchemyError:
            if self._watcher is not None:
                self._watcher.invalidate()
                self._watcher.close()
            self._watcher = None
            raise

    @contextmanager
    def write(self, count: int = 1, control: bool = False) -> Iterator[tuple[Connection, int]]:
        """A transaction, and the first of `count` new seqs.

        It holds the lock on `head` until it commits, so seqs become visible in order, and a follower misses none.
        """
        head = schema.head.c
        change = update(schema.head).values(
            seq=head.seq + count, control=head.seq + count if control else head.control
        )
        with self.engine.begin() as db:
            yield db, db.execute(change.returning(head.seq)).scalar_one() - count + 1

    def insert(self, table: Table, replace: bool = False) -> Any:
        """An insert that skips, or replaces, rows whose key is taken."""
        statement = (sqlite if self.is_local else postgresql).insert(table)
        if not replace:
            return statement.on_conflict_do_nothing()
        values = {
            column.name: statement.excluded[column.name]
            for column in table.c
            if not column.primary_key
        }
        return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)

    def rows(self, query: Any) -> list[Any]:
        with self.engine.connect() as db:
            return list(db.execute(query))

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.close()
        self.engine.dispose()


def among(db: Connection, query: Any, column: Any, values: Sequence[Any]) -> Iterator[Any]:
    for start in range(0, len(values), IDS_PER_QUERY):
        yield from db.execute(query.where(column.in_(values[start : start + IDS_PER_QUERY])))
