"""Queries on access keys. Only a key's digest is stored."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from streetrisk.store.schema import access_keys


def insert_key(connection: sa.Connection, row: Mapping[str, Any]) -> None:
    connection.execute(access_keys.insert(), row)


def list_keys(connection: sa.Connection) -> Sequence[sa.RowMapping]:
    """Return all keys, oldest first."""
    return connection.execute(access_keys.select().order_by(access_keys.c.created_at)).mappings().all()


def revoke_key(connection: sa.Connection, key_id: str, revoked_at: datetime) -> None:
    connection.execute(access_keys.update().where(access_keys.c.id == key_id).values(revoked_at=revoked_at))
