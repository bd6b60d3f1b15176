import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from streetrisk.errors import InvalidInputError, UnavailableError
from streetrisk.service.context import Context
from streetrisk.store.database import DATA_VERSION_QUERY, Database
from streetrisk.store.schema import store_state
from tests.support.servers import find_free_port

CHANGE_COUNT_QUERY = sa.select(store_state.c.changes)
BACKEND_PID_QUERY = sa.select(sa.func.pg_backend_pid())
postgis_only = pytest.mark.parametrize("settings", [pytest.param("postgis", marks=pytest.mark.slow)], indirect=True)


def test_failed_write_is_rolled_back(context):
    with pytest.raises(ZeroDivisionError), context.database.write():
        _ = 1 / 0
    with context.database.read() as connection:
        assert connection.scalar(CHANGE_COUNT_QUERY) == 0


def test_write_transactions_are_serialised(context):
    def write_and_count_changes(_):
        with context.database.write() as connection:
            return connection.scalar(CHANGE_COUNT_QUERY)

    write_and_count_changes(0)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(write_and_count_changes, range(20))) == list(range(2, 22))


def test_concurrent_threads_share_one_database(embedded_settings):
    with Context(embedded_settings) as context, ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: context.database, range(4)))) == 1


def test_async_read_gives_the_same_rows_with_and_without_the_pool(context):
    database = context.database

    async def read_twice():
        async with database.open_async_pool():
            rows_with_pool = await database.fetch_all_async(DATA_VERSION_QUERY, {})
        return rows_with_pool, await database.fetch_all_async(DATA_VERSION_QUERY, {})

    for rows in asyncio.run(read_twice()):
        assert [tuple(row) for row in rows] == [(database.get_data_version(),)]


@postgis_only
def test_async_pool_serves_reads_without_threads_and_replaces_a_lost_connection(context, monkeypatch):
    database = context.database
    # On a busy machine, connecting can take longer than the default.
    monkeypatch.setattr("streetrisk.store.async_pool._CHECKOUT_TIMEOUT_S", 60)
    connect_autocommit = database.connect_autocommit
    fallback_threads = []

    def record_fallback():
        fallback_threads.append(threading.current_thread())
        return connect_autocommit()

    monkeypatch.setattr(database, "connect_autocommit", record_fallback)

    async def fetch_backend_pid():
        ((pid,),) = await database.fetch_all_async(BACKEND_PID_QUERY, {})
        return pid

    async def read_around_a_lost_connection():
        async with database.open_async_pool():
            first_pid = await fetch_backend_pid()
            assert await fetch_backend_pid() == first_pid
            assert fallback_threads == []
            with database.read() as connection:
                assert connection.scalar(sa.text("SELECT pg_terminate_backend(:pid, 60000)"), {"pid": first_pid})
            assert first_pid not in [await fetch_backend_pid(), await fetch_backend_pid()]
            assert len(fallback_threads) == 1

    asyncio.run(read_around_a_lost_connection())


def test_unreachable_database_is_reported_without_its_password():
    with pytest.raises(UnavailableError, match="database can't be used") as error_info:
        Database(f"postgres://user:secret@127.0.0.1:{find_free_port()}/risk")
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize("url", ["nonsense", "mysql://user@localhost/risk", "sqlite://"])
def test_unsupported_database_url_is_rejected(url):
    with pytest.raises(InvalidInputError, match="STREETRISK_DATABASE_URL"):
        Database(url)
