"""Worker liveness. Each worker holds locks, which the kernel or PostgreSQL releases when it dies.

Unlike a heartbeat, a lock needs no clock, and stays valid while a worker is too busy to respond.
"""

import secrets
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from streetrisk.store.database import Database

_LOCK_HOLDERS_QUERY = sa.text(
    """SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = :role AND objsubid = 2 AND granted
       AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
)


class WorkerLock:
    """One worker's lock for each of its roles: lock files on SQLite, and advisory locks on PostgreSQL."""

    def __init__(self, database: Database, roles: Sequence[str]) -> None:
        self.id = str(secrets.randbits(31))
        self._database = database
        self._roles = roles
        self._exit_stack = ExitStack()
        self._connection: sa.Connection | None = None
        self._acquire_locks()

    def renew(self) -> None:
        """Acquire the locks again if their connection was lost. A restart of PostgreSQL releases every lock."""
        if self._connection is None:
            return
        try:
            self._connection.exec_driver_sql("SELECT 1")
        except SQLAlchemyError:
            self.close()
            self._acquire_locks()

    def close(self) -> None:
        with suppress(DBAPIError):
            self._exit_stack.close()

    def _acquire_locks(self) -> None:
        if self._database.is_embedded:
            for role in self._roles:
                self._exit_stack.enter_context(hold_lock_file(_get_lock_directory(self._database, role) / self.id))
            return
        connection = self._exit_stack.enter_context(self._database.connect_autocommit())
        # Closing a detached connection ends its session, so its locks never return to the pool with it.
        connection.detach()
        for role in self._roles:
            connection.execute(sa.select(sa.func.pg_advisory_lock(_compute_advisory_key(role), int(self.id))))
        self._connection = connection


def list_live_workers(database: Database, role: str) -> set[str]:
    """Return the ids of the workers that hold a lock for `role`."""
    if database.is_embedded:
        return {path.name for path in _get_lock_directory(database, role).glob("*") if is_lock_held(path)}
    with database.connect_autocommit() as connection:
        return set(map(str, connection.scalars(_LOCK_HOLDERS_QUERY, {"role": _compute_advisory_key(role)})))


@contextmanager
def hold_lock_file(path: Path) -> Iterator[None]:
    with FileLock(path, thread_local=False):
        yield
    path.unlink(missing_ok=True)


def is_lock_held(path: Path) -> bool:
    """Return whether a live process holds the lock file, and delete the file if none does."""
    try:
        with FileLock(path, blocking=False):
            path.unlink(missing_ok=True)
    except Timeout:
        return True
    return False


def _get_lock_directory(database: Database, role: str) -> Path:
    return Path(f"{database.engine.url.database}-workers", role)


def _compute_advisory_key(role: str) -> int:
    """Hash `role` to a non-negative 32-bit signed integer."""
    return zlib.crc32(f"streetrisk {role}".encode()) >> 1
