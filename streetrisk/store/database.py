"""Connections and transactions for SQLite and PostGIS."""

import asyncio
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa
from sqlalchemy import exc

from streetrisk.errors import InvalidInputError, OutageError, UnavailableError
from streetrisk.store.migrate import is_schema_current, upgrade_schema
from streetrisk.store.schema import store_state

if TYPE_CHECKING:
    from streetrisk.store.async_pool import AsyncReadPool

DATA_VERSION_QUERY = sa.select(store_state.c.stamp)
"""Selects a value that changes with every `Database.write`."""

_SQLITE_BUSY_TIMEOUT_S = 60
_SQLITE_MAX_JOURNAL_BYTES = 64 * 2**20
# Without keepalives, either end would wait for hours on a peer that has vanished, and its locks would stay held.
_KEEPALIVE_OPTIONS = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_SET_SERVER_KEEPALIVES = "; ".join(f"SET tcp_{name} = {value}" for name, value in _KEEPALIVE_OPTIONS.items())
# Prefixes for lost connections, deadlocks, too many clients, and a server that is stopping or starting.
_TRANSIENT_SQLSTATES = ("08", "40", "53300", "57P")
_PING_AFTER_IDLE_S = 0.1
_PSYCOPG_BINARY_FORMAT = 1
_AUTOCOMMIT_POOL_SIZE = 8

_write_check: ContextVar[Callable[[sa.Connection], None] | None] = ContextVar("write_check", default=None)


class Database:
    """A store's database. The constructor creates or upgrades the schema."""

    def __init__(self, url: str) -> None:
        self.engine = _create_engine(url)
        self.is_embedded = self.engine.dialect.name == "sqlite"
        self._autocommit_engine = _create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            pool_size=_AUTOCOMMIT_POOL_SIZE,
            max_overflow=-1 if self.is_embedded else 0,
            pool_pre_ping=False,
        )
        if not self.is_embedded:
            sa.event.listen(self._autocommit_engine, "checkout", _ping_if_idle)
            sa.event.listen(self._autocommit_engine, "before_cursor_execute", _request_binary_results)
        self._async_pools: dict[asyncio.AbstractEventLoop, AsyncReadPool] = {}
        try:
            with self.read() as connection:
                is_current = is_schema_current(connection)
            if not is_current:
                with self.transaction() as connection:
                    upgrade_schema(connection)
        except BaseException:
            self.close()
            raise

    @property
    def url(self) -> str:
        return self.engine.url.render_as_string(hide_password=False)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a read transaction, in which all queries see one snapshot."""
        with translate_database_errors(), self.engine.connect() as connection:
            if self.is_embedded:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Open a write transaction that keeps the data version, for bookkeeping such as a job's progress."""
        with translate_database_errors(), self.engine.begin() as connection:
            if self.is_embedded:
                # A deferred transaction that reads first fails without waiting if the write lock is then held.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a transaction that changes results, and renew the data version.

        These transactions are serialised, so an aggregate that is computed inside one is never stale.
        """
        with self.transaction() as connection:
            connection.execute(store_state.update().values(changes=store_state.c.changes + 1, stamp=uuid.uuid4().hex))
            if check := _write_check.get():
                check(connection)
            yield connection

    @contextmanager
    def connect_autocommit(self) -> Iterator[sa.Connection]:
        """Connect for a single read, which is a snapshot by itself and saves the round trips of a transaction."""
        with translate_database_errors(), self._autocommit_engine.connect() as connection:
            yield connection

    def get_data_version(self) -> str:
        with self.connect_autocommit() as connection:
            return str(connection.scalar(DATA_VERSION_QUERY))

    @asynccontextmanager
    async def open_async_pool(self) -> AsyncIterator[None]:
        """Provide `fetch_all_async` with PostgreSQL connections on the running event loop. SQLite needs none."""
        if self.is_embedded:
            yield
            return
        from streetrisk.store.async_pool import AsyncReadPool

        loop = asyncio.get_running_loop()
        pool = AsyncReadPool(self.engine, _SET_SERVER_KEEPALIVES)
        await pool.open()
        self._async_pools[loop] = pool
        try:
            yield
        finally:
            del self._async_pools[loop]
            await pool.close()

    async def fetch_all_async(self, query: sa.Select[Any], parameters: Mapping[str, Any]) -> Sequence[Any]:
        """Run a small read on the event loop, since passing it to a thread costs more than the read.

        `query` is cached by identity, so it must be built once and take all of its values from `parameters`.
        """
        if self.is_embedded:
            # In WAL mode a read never waits for a writer.
            return self._fetch_all(query, parameters)
        if pool := self._async_pools.get(asyncio.get_running_loop()):
            rows = await pool.fetch_all_or_none(query, parameters)
            if rows is not None:
                return rows
        # The pool reconnects in the background and hides the cause of a failure. Repeating the read in a thread
        # succeeds after a server restart, and during an outage fails quickly with the cause.
        return await asyncio.to_thread(self._fetch_all, query, parameters)

    def _fetch_all(self, query: sa.Select[Any], parameters: Mapping[str, Any]) -> Sequence[Any]:
        with self.connect_autocommit() as connection:
            return connection.execute(query, parameters).all()

    def close(self) -> None:
        self.engine.dispose()
        self._autocommit_engine.dispose()


@contextmanager
def install_write_check(check: Callable[[sa.Connection], None]) -> Iterator[None]:
    """Call `check` at the start of each `Database.write` in this thread. It can abort the write by raising."""
    token = _write_check.set(check)
    try:
        yield
    finally:
        _write_check.reset(token)


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Raise connection and server errors as `OutageError` or `UnavailableError`. Errors in a query pass through."""
    try:
        yield
    except exc.TimeoutError as error:
        raise OutageError("The database is too busy: timed out waiting for a connection.") from error
    except (exc.OperationalError, exc.InterfaceError) as error:
        cause = str(error.orig).partition("\n")[0]
        if isinstance(error.orig, sqlite3.Error):
            is_transient = "locked" in cause
        else:
            # A failure to connect has no SQLSTATE.
            sqlstate = getattr(error.orig, "sqlstate", None)
            is_transient = not sqlstate or sqlstate.startswith(_TRANSIENT_SQLSTATES)
        error_type = OutageError if is_transient else UnavailableError
        raise error_type(f"The database can't be used: {cause}") from error


def _create_engine(url_text: str, **engine_options: Any) -> sa.Engine:
    try:
        url = sa.make_url(url_text)
    except exc.ArgumentError, ValueError:
        url = sa.URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _create_postgres_engine(url, engine_options)
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return _create_sqlite_engine(url, engine_options)
    # The value is not quoted, since it may hold a password.
    raise InvalidInputError(
        "Invalid STREETRISK_DATABASE_URL. Expected postgresql://user@host/name or sqlite:///file.",
        code="invalid_database_url",
    )


def _create_postgres_engine(url: sa.URL, engine_options: dict[str, Any]) -> sa.Engine:
    defaults = {"connect_timeout": 10, "tcp_user_timeout": 30_000, **_KEEPALIVE_OPTIONS}
    connect_options = {name: str(value) for name, value in defaults.items()} | dict(url.query)
    url = url.set(drivername="postgresql+psycopg", query=connect_options)
    engine = sa.create_engine(url, **{"pool_pre_ping": True, **engine_options})
    sa.event.listen(engine, "connect", _configure_postgres)
    return engine


def _create_sqlite_engine(url: sa.URL, engine_options: dict[str, Any]) -> sa.Engine:
    connect_options = {"timeout": _SQLITE_BUSY_TIMEOUT_S, "isolation_level": None}
    # The pool is unbounded, so that readers never queue behind writers that wait for the lock.
    engine = sa.create_engine(url, connect_args=connect_options, **{"max_overflow": -1, **engine_options})
    sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _ping_if_idle(connection: Any, record: Any, _: Any) -> None:
    """Check only connections that were idle, since a ping takes as long as a small query."""
    now_s = time.monotonic()
    idle_s = now_s - record.info.get("checkout_time_s", 0)
    record.info["checkout_time_s"] = now_s
    if idle_s > _PING_AFTER_IDLE_S:
        try:
            connection.execute("")
        except connection.OperationalError as error:
            raise exc.InvalidatePoolError from error


def _request_binary_results(_: Any, cursor: Any, *__: Any) -> None:
    """Avoid the text format, in which a tile's cell blocks take longer to decode than to render."""
    cursor.format = _PSYCOPG_BINARY_FORMAT


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
    # Otherwise the write-ahead log stays as large as the largest fit.
    connection.execute(f"PRAGMA journal_size_limit={_SQLITE_MAX_JOURNAL_BYTES}")


def _configure_postgres(connection: Any, _: Any) -> None:
    connection.execute(_SET_SERVER_KEEPALIVES)
    connection.commit()
