"""How connections to each kind of database are set up."""

import sqlite3

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.pool import ConnectionPoolEntry, PoolProxiedConnection

from newsrank.core.errors import UserError

LOCK_SECONDS = 10  # that a statement waits for another connection
POOL_SECONDS = 5  # that a thread waits for a free connection
OLDEST_SQLITE = (3, 32)  # before it, a statement takes only 999 values

_SQLITE_SETTINGS = (
    f"PRAGMA busy_timeout={1000 * LOCK_SECONDS}",
    "PRAGMA journal_mode=WAL",
    "PRAGMA synchronous=FULL",
    "PRAGMA secure_delete=ON",
)
_POSTGRES_SETTINGS = (
    f"SELECT set_config('lock_timeout', '{LOCK_SECONDS}s', %(for_transaction)s),"
    " set_config('idle_in_transaction_session_timeout', '30s', %(for_transaction)s)"
)
_POSTGRES_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 5000}
_IS_POOLED = "is_pooled"  # a key of a connection's `info`


def sqlite_engine(address: URL) -> Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        oldest = ".".join(map(str, OLDEST_SQLITE))
        raise UserError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and the store needs {oldest} or "
            "later. Use a Python with a newer one, or give a PostgreSQL store."
        )
    engine = _engine(address)
    event.listen(engine, "connect", _set_up_sqlite)
    return engine


def postgres_engine(address: URL) -> Engine:
    engine = _engine(address, pool_pre_ping=True, connect_args=_POSTGRES_TIMEOUTS)
    event.listen(engine, "connect", _set_up_postgres)
    event.listen(engine, "begin", _set_up_pooled_transaction)
    return engine


def _engine(address: URL, **options: object) -> Engine:
    # A statement's parameters would put readers' ids into errors.
    return create_engine(address, hide_parameters=True, pool_timeout=POOL_SECONDS, **options)


def _set_up_sqlite(connection: PoolProxiedConnection, _: ConnectionPoolEntry) -> None:
    for statement in _SQLITE_SETTINGS:
        connection.execute(statement)
    connection.commit()


def _set_up_postgres(connection: PoolProxiedConnection, entry: ConnectionPoolEntry) -> None:
    """A pooler such as PgBouncer lends each transaction another session, so none may be changed.

    A direct connection keeps its settings and its prepared statements, which make writes quicker.
    """
    driver = entry.driver_connection
    assert driver is not None
    # A pooler greets its clients with a process id that it has made up.
    [process_id] = driver.execute("SELECT pg_backend_pid()").fetchone()
    is_pooled = process_id != driver.info.backend_pid
    entry.info[_IS_POOLED] = is_pooled
    if is_pooled:
        driver.prepare_threshold = None
    else:
        driver.execute(_POSTGRES_SETTINGS, {"for_transaction": False})
    connection.commit()


def _set_up_pooled_transaction(db: Connection) -> None:
    if db.info[_IS_POOLED]:
        db.exec_driver_sql(_POSTGRES_SETTINGS, {"for_transaction": True})
