"""Copying of all rows and files between two stores, which may use different backends."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from streetrisk.errors import NotFoundError
from streetrisk.progress import ProgressCallback
from streetrisk.store.files import FileStore
from streetrisk.store.schema import access_keys, metadata, store_state

_ROWS_PER_BATCH = 10_000
_BINARY_ROWS_PER_BATCH = 50
_FILE_COPY_THREADS = 8


def has_data(connection: sa.Connection) -> bool:
    """Return whether any table has rows. Access keys do not count, since a shared service needs one to start."""
    tables = (table for table in metadata.tables.values() if table not in (store_state, access_keys))
    return any(connection.scalar(sa.select(sa.exists().select_from(table))) for table in tables)


def copy_rows(source: sa.Connection, target: sa.Connection, progress: ProgressCallback) -> dict[str, int]:
    """Copy all tables, and return the number of copied rows by table name."""
    target.execute(store_state.delete())
    existing_key_ids = target.scalars(sa.select(access_keys.c.id)).all()
    row_counts = {}
    for table in metadata.sorted_tables:
        condition = access_keys.c.id.not_in(existing_key_ids) if table is access_keys else sa.true()
        row_counts[table.name] = _copy_table(source, target, table, condition)
        progress("Tables", len(row_counts) / len(metadata.tables))
    return row_counts


def _copy_table(
    source: sa.Connection, target: sa.Connection, table: sa.Table, condition: sa.ColumnElement[bool]
) -> int:
    source_columns: list[sa.ColumnElement[Any]] = []
    target_columns: list[sa.ColumnClause[Any]] = []
    for column in table.c:
        # JSON is copied as text, which keeps JSON `null` distinct from SQL NULL.
        is_json = isinstance(column.type, sa.JSON)
        source_columns.append(sa.cast(column, sa.Text).label(column.name) if is_json else column)
        target_columns.append(sa.column(column.name, None if is_json else column.type))
    has_binary_column = any(isinstance(column.type, sa.LargeBinary) for column in table.c)
    batch_size = _BINARY_ROWS_PER_BATCH if has_binary_column else _ROWS_PER_BATCH
    query = sa.select(*source_columns).where(condition).execution_options(yield_per=batch_size)
    insert = sa.table(table.name, *target_columns).insert()
    row_count = 0
    for rows in source.execute(query).mappings().partitions():
        target.execute(insert, [dict(row) for row in rows])
        row_count += len(rows)
    return row_count


def copy_files(
    source: FileStore, target: FileStore, copied: Mapping[str, Any], progress: ProgressCallback
) -> dict[str, Any]:
    """Copy the files that differ from `copied`, the result of an earlier call, and return the listing of `source`."""

    def copy_file(key: str) -> None:
        # A running service may delete a file after it was listed.
        with suppress(NotFoundError), source.open(key) as content:
            target.write(key, content)

    listing = source.list_files()
    changed_keys = [key for key, info in listing.items() if copied.get(key) != info]
    with ThreadPoolExecutor(_FILE_COPY_THREADS) as pool:
        for copied_count, _ in enumerate(pool.map(copy_file, changed_keys), 1):
            progress("Files", copied_count / len(changed_keys))
    return listing
