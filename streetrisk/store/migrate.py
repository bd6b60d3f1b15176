"""Schema upgrades with Alembic."""

from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from streetrisk.errors import UnavailableError

MIGRATIONS_DIRECTORY = Path(__file__).parents[1] / "migrations"
# Not Alembic's default name, so that the database can be shared with another program that uses Alembic.
VERSION_TABLE = "streetrisk_version"
_MIGRATION_LOCK_KEY = 0x5EE7_815C


def is_schema_current(connection: sa.Connection) -> bool:
    """Return whether the database is at the latest revision. Raise if it is at a later one.

    A revision's file name starts with its number, so this check avoids the slow import of Alembic.
    """
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return False
    query = sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(VERSION_TABLE))
    stored_revision: str = connection.scalar(query) or ""
    latest_revision = max(path.name[:4] for path in (MIGRATIONS_DIRECTORY / "versions").glob("[0-9]*.py"))
    if stored_revision > latest_revision:
        raise UnavailableError(
            f"The database has schema revision {stored_revision}, but this release supports up to {latest_revision}. "
            "Upgrade streetrisk.",
            code="schema_too_new",
        )
    return stored_revision == latest_revision


def upgrade_schema(connection: sa.Connection, revision: str = "head") -> None:
    """Apply the revisions up to `revision` in the open transaction. At `head`, also rebuild the derived data."""
    from alembic import command
    from alembic.config import Config

    from streetrisk.store.queries import cell_blocks

    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_KEY)))
        _create_postgis_extension(connection)
    # Another process may have upgraded the schema while this one waited for the lock.
    if is_schema_current(connection):
        return
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(config, revision)
    if is_schema_current(connection):
        cell_blocks.rebuild_blocks(connection)


def _create_postgis_extension(connection: sa.Connection) -> None:
    try:
        connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS postgis")
    except DBAPIError as error:
        raise UnavailableError(
            "The database lacks PostGIS, and this user cannot create the extension. Install PostGIS on the server, "
            "and have an administrator run CREATE EXTENSION postgis in this database.",
            code="missing_postgis",
        ) from error
