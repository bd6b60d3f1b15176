import re
import shutil
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from streetrisk.errors import UnavailableError
from streetrisk.geo.cells import latlon_to_cell
from streetrisk.store import schema
from streetrisk.store.database import Database
from streetrisk.store.migrate import MIGRATIONS_DIRECTORY, VERSION_TABLE
from tests.support.synthetic_estimates import store_fit, store_imagery_cell

LAT = 45.7482
LON = 4.84372
postgis_only = pytest.mark.parametrize("settings", [pytest.param("postgis", marks=pytest.mark.slow)], indirect=True)


def get_declared_metadata(database):
    return schema.metadata if database.is_embedded else schema.get_postgis_metadata()


def list_schema_differences(connection, metadata):
    options = {
        "version_table": VERSION_TABLE,
        "compare_type": True,
        # The PostGIS extension owns this table.
        "include_name": lambda name, kind, _: (kind, name) != ("table", "spatial_ref_sys"),
    }
    return compare_metadata(MigrationContext.configure(connection, opts=options), metadata)


def test_migrated_database_matches_the_declared_schema(context):
    metadata = get_declared_metadata(context.database)
    with context.database.read() as connection:
        assert list_schema_differences(connection, metadata) == []
        # Alembic does not compare primary keys.
        for table in metadata.tables.values():
            primary_key = sa.inspect(connection).get_pk_constraint(table.name)
            assert primary_key["constrained_columns"] == table.primary_key.columns.keys()


def test_schema_comparison_detects_a_wrong_column_type(context):
    with context.database.transaction() as connection:
        connection.execute(sa.text("ALTER TABLE jobs DROP COLUMN error_code"))
        connection.execute(sa.text("ALTER TABLE jobs ADD COLUMN error_code INTEGER"))
        ((difference,),) = list_schema_differences(connection, get_declared_metadata(context.database))
    assert difference[:4] == ("modify_type", None, "jobs", "error_code")


@postgis_only
def test_postgis_generates_the_declared_geometry_columns(context):
    cell = latlon_to_cell(LAT, LON)
    store_imagery_cell(context, cell, 1.0)
    declared_columns = {
        (table.name, table.c.geom.type.geometry_type, table.c.geom.type.srid)
        for table in schema.get_postgis_metadata().tables.values()
        if "geom" in table.c
    }
    assert {("panoramas", "POINT", 4326), ("imagery_cells", "POLYGON", 4326)} <= declared_columns
    with context.database.read() as connection:
        stored_columns = connection.execute(sa.text("SELECT f_table_name, type, srid FROM geometry_columns"))
        assert set(stored_columns) == declared_columns
        query = sa.text("SELECT h3 FROM imagery_cells WHERE ST_Contains(geom, ST_Point(:lon, :lat, 4326))")
        assert connection.scalar(query, {"lat": LAT, "lon": LON}) == cell


def test_cell_blocks_are_rebuilt_after_an_upgrade(context, tmp_path, monkeypatch):
    def list_blocks():
        with context.database.read() as connection:
            return set(connection.execute(schema.cell_blocks.select()))

    store_fit(context, "town", {latlon_to_cell(LAT + offset, LON): 0.5 for offset in (0, 0.002, 0.1)})
    store_imagery_cell(context, latlon_to_cell(LAT, LON), 1.0)
    expected_blocks = list_blocks()
    with context.database.transaction() as connection:
        connection.execute(schema.cell_blocks.update().values(cells=b"outdated format"))
        head = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    directory = shutil.copytree(MIGRATIONS_DIRECTORY, tmp_path / "migrations")
    empty_revision = f"revision = '9000'\ndown_revision = '{head}'\ndef upgrade(): pass\n"
    (directory / "versions" / "9000_empty.py").write_text(empty_revision)
    monkeypatch.setattr("streetrisk.store.migrate.MIGRATIONS_DIRECTORY", directory)
    Database(context.database.url).close()
    assert len(expected_blocks) >= 3
    assert list_blocks() == expected_blocks


def test_newer_schema_version_is_rejected(context):
    with context.database.transaction() as connection:
        connection.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(UnavailableError, match="Upgrade streetrisk"):
        Database(context.database.url)


def test_revisions_do_not_import_the_application():
    for path in MIGRATIONS_DIRECTORY.rglob("*.py"):
        assert not re.search(r"^\s*(from|import) (streetrisk|\.)", path.read_text(encoding="utf-8"), re.MULTILINE), path


def test_sqlite_store_does_not_import_geoalchemy(tmp_path):
    script = (
        "import sys; from streetrisk.store.database import Database; "
        "Database(sys.argv[1]).close(); assert 'geoalchemy2' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, f"sqlite:///{tmp_path / 'store.db'}"], check=True)
