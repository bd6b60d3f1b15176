"""PostgreSQL reads on the event loop. Only PostGIS stores import this module, since psycopg is slow to import."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg_pool import AsyncConnectionPool

from streetrisk.errors import OutageError

_MAX_CONNECTIONS = 4
_CHECKOUT_TIMEOUT_S = 0.25
# Bounds the backoff, so that the pool refills soon after a long outage.
_RECONNECT_TIMEOUT_S = 5
_QUERY_TIMEOUT_S = 30


class _Connection(psycopg.AsyncConnection[Any]):
    @cached_property
    def cursor_by_sql(self) -> dict[str, psycopg.AsyncCursor[Any]]:
        """A cursor that repeats its query keeps its type adapters, which saves a tenth of a point query's time."""
        return {}


class AsyncReadPool:
    """A pool with the connection options of `engine`. Each new connection first runs `setup_sql`."""

    def __init__(self, engine: sa.Engine, setup_sql: str) -> None:
        async def configure_connection(connection: _Connection) -> None:
            await connection.execute(setup_sql)

        _, connect_options = engine.dialect.create_connect_args(engine.url)
        self._compile_query = cache(lambda query: str(query.compile(engine)))
        self._pool = AsyncConnectionPool(
            connection_class=_Connection,
            kwargs={**connect_options, "autocommit": True},
            configure=configure_connection,
            min_size=0,
            max_size=_MAX_CONNECTIONS,
            timeout=_CHECKOUT_TIMEOUT_S,
            reconnect_timeout=_RECONNECT_TIMEOUT_S,
            open=False,
        )

    async def open(self) -> None:
        await self._pool.open()

    async def close(self) -> None:
        await self._pool.close()

    async def fetch_all_or_none(self, query: sa.Select[Any], parameters: Mapping[str, Any]) -> Sequence[Any] | None:
        """Return the rows, or None if the connection was lost or none was available within `_CHECKOUT_TIMEOUT_S`."""
        try:
            # `pool.connection()` would add a commit, which an autocommit read does not need.
            connection = await self._pool.getconn()
            try:
                return await _fetch_all(connection, self._compile_query(query), parameters)
            finally:
                await self._pool.putconn(connection)
        except psycopg.OperationalError:
            return None


async def _fetch_all(connection: _Connection, sql: str, parameters: Mapping[str, Any]) -> Sequence[Any]:
    if sql not in connection.cursor_by_sql:
        connection.cursor_by_sql[sql] = connection.cursor(binary=True)
    cursor = connection.cursor_by_sql[sql]
    try:
        async with asyncio.timeout(_QUERY_TIMEOUT_S):
            await cursor.execute(sql, parameters)
    except TimeoutError as error:
        raise OutageError(f"The database is too busy: a query took over {_QUERY_TIMEOUT_S} s.") from error
    return await cursor.fetchall()
