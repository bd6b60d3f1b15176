"""Declarations of all tables. A change here needs a revision in `migrations/versions`, and a test compares the two.

`metadata` holds what SQLite and PostGIS share. `get_postgis_metadata` adds the geometry columns.
"""

from datetime import UTC, datetime
from functools import cache
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()

BOUNDS_COLUMNS = ("west", "south", "east", "north")
SRID = 4326


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A timestamp that is read in UTC. SQLite drops the time zone, and PostgreSQL returns the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _declare_required(column_type: Any, *names: str, index: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False, index=index) for name in names]


def _declare_nullable(column_type: Any, *names: str, index: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, index=index) for name in names]


def _declare_parent_key(name: str, parent: sa.Column[Any]) -> sa.Column[Any]:
    """Declare a primary key column whose rows are deleted with their row of `parent`."""
    return sa.Column(name, parent.type, sa.ForeignKey(parent, ondelete="CASCADE"), primary_key=True)


store_state = sa.Table(
    "store_state",
    metadata,
    *_declare_required(sa.BigInteger, "changes"),
    # The data version: a new random value at each write. Unlike `changes`, it never repeats in another store or
    # after a restore.
    *_declare_required(sa.Text, "stamp"),
)

access_keys = sa.Table(
    "access_keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *_declare_required(sa.Text, "name", "role", "digest"),
    *_declare_required(UtcDateTime, "created_at"),
    *_declare_nullable(UtcDateTime, "revoked_at"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *_declare_required(sa.Text, "kind", "status"),
    *_declare_nullable(sa.Text, "stage", "error_kind", "error", "error_code"),
    *_declare_required(sa.JSON, "parameters"),
    *_declare_nullable(sa.JSON, "result", "error_parameters"),
    *_declare_required(UtcDateTime, "created_at", index=True),
    *_declare_nullable(UtcDateTime, "ended_at"),
    *_declare_required(sa.Double, "progress"),
    # The number of runs that have started since the job's progress last increased.
    *_declare_required(sa.Integer, "attempts"),
    # True once the job can no longer be cancelled.
    *_declare_required(sa.Boolean, "sealed"),
)

# One entry for each job that has not ended.
job_queue = sa.Table(
    "job_queue",
    metadata,
    _declare_parent_key("job_id", jobs.c.id),
    *_declare_required(sa.Text, "queue", index=True),
    *_declare_nullable(sa.Text, "area", index=True),
    # The number of times that the job was dispatched. Only the latest run may write.
    *_declare_required(sa.Integer, "run", index=True),
    # The ids of the jobs that must end first.
    *_declare_required(sa.JSON, "after"),
)

areas = sa.Table("areas", metadata, sa.Column("name", sa.Text, primary_key=True))

# A fit reads all of its inputs, so each file is one Parquet value, which loads quickly and is replaced atomically.
street_files = sa.Table(
    "street_files",
    metadata,
    _declare_parent_key("area", areas.c.name),
    *_declare_required(sa.Text, "id", "name"),
    *_declare_required(sa.JSON, "report"),
    # Parquet files of the street lines and of the points of interest.
    *_declare_required(sa.LargeBinary, "lines", "places"),
)

crash_files = sa.Table(
    "crash_files",
    metadata,
    _declare_parent_key("area", areas.c.name),
    sa.Column("id", sa.Text, primary_key=True),
    *_declare_required(sa.Text, "name", "digest"),
    *_declare_required(sa.BigInteger, "sequence"),
    *_declare_required(sa.JSON, "report"),
    *_declare_required(sa.LargeBinary, "crashes"),
)

# The distinct crashes of an area's files, for map layers. Fits read `crash_files`.
crashes = sa.Table(
    "crashes",
    metadata,
    _declare_parent_key("area", areas.c.name),
    sa.Column("crash", sa.Integer, primary_key=True),
    *_declare_required(sa.BigInteger, "h3", index=True),
    *_declare_required(sa.Double, "lon", "lat"),
    *_declare_required(sa.Integer, "year"),
    *_declare_required(sa.Text, "date", "mode", "severity"),
)

fits = sa.Table(
    "fits",
    metadata,
    _declare_parent_key("area", areas.c.name),
    # Positive. Where areas overlap, the highest value wins: calibrated fits first, then the newest.
    *_declare_required(sa.BigInteger, "precedence"),
    *_declare_required(UtcDateTime, "fitted_at"),
    *_declare_required(sa.Double, *BOUNDS_COLUMNS),
    *_declare_nullable(sa.Double, "years"),
    # `counted` is a phrase that says which crashes the estimates count.
    *_declare_required(sa.Text, "counted", "model", "basis"),
    *_declare_required(sa.Boolean, "calibrated"),
    *_declare_required(sa.JSON, "summary"),
)


def _declare_fit_layer(name: str, key: sa.Column[int], *columns: sa.Column[Any]) -> sa.Table:
    """Declare a table of a fit's estimates, with the columns that cells, sites and corridors share."""
    return sa.Table(
        name,
        metadata,
        _declare_parent_key("area", fits.c.area),
        key,
        *_declare_required(sa.Double, "expected_per_year", "interval_low", "interval_high", "predicted_per_year"),
        *_declare_nullable(sa.Double, "excess_per_year"),
        *_declare_nullable(sa.Integer, "observed"),
        *_declare_nullable(sa.Double, "fatal_share", "fatal_or_serious_share"),
        *columns,
        *_declare_required(sa.Double, "variance"),
        *_declare_required(sa.Text, "wkt"),
    )


cells = _declare_fit_layer(
    "cells",
    sa.Column("h3", sa.BigInteger, primary_key=True, index=True),
    *_declare_required(sa.Double, "percentile", "lon", "lat"),
    *_declare_required(sa.Integer, "site"),
    *_declare_required(sa.Text, "factors"),
    # False if a fit of higher precedence covers the same cell.
    *_declare_required(sa.Boolean, "answers"),
)

sites = _declare_fit_layer(
    "sites",
    sa.Column("site", sa.Integer, primary_key=True),
    *_declare_required(sa.Text, "name", "kind", "road_class", "factors", "street_ids"),
    *_declare_required(sa.Double, "percentile", "lon", "lat", "length_m", *BOUNDS_COLUMNS),
    *_declare_required(sa.Boolean, "high_injury"),
    *_declare_nullable(sa.Integer, "corridor"),
)

corridors = _declare_fit_layer(
    "corridors",
    sa.Column("corridor", sa.Integer, primary_key=True),
    *_declare_required(sa.Text, "name"),
    *_declare_required(sa.Double, "expected_per_km_year", "length_m", *BOUNDS_COLUMNS),
    *_declare_required(sa.Integer, "sites"),
    *_declare_required(sa.Boolean, "high_injury"),
)

panoramas = sa.Table(
    "panoramas",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *_declare_required(sa.BigInteger, "h3", index=True),
    *_declare_required(sa.Text, "area"),
    *_declare_nullable(sa.Text, "file_name"),
    *_declare_required(sa.Text, "model", "method", "count_model"),
    *_declare_required(sa.Double, "lat", "lon"),
    *_declare_nullable(sa.Double, "heading", "coverage_deg"),
    # The upload's parameters. They are null if it left them to the image's tags and aspect ratio.
    *_declare_nullable(sa.Text, "projection"),
    *_declare_nullable(sa.Double, "fov_deg"),
    *_declare_required(sa.Double, "expected_per_year", "low", "high"),
    *_declare_nullable(sa.Double, "pcpm_per_year"),
    *_declare_required(sa.Integer, "width", "height"),
    *_declare_required(sa.JSON, "detections", "counts"),
    *_declare_nullable(sa.JSON, "source"),
    *_declare_required(sa.Boolean, "calibrated"),
    *_declare_nullable(sa.DateTime, "captured_at"),
    *_declare_required(UtcDateTime, "created_at"),
)

panorama_embeddings = sa.Table(
    "panorama_embeddings",
    metadata,
    _declare_parent_key("panorama_id", panoramas.c.id),
    *_declare_required(sa.LargeBinary, "tensors"),
)

# The sum of the panorama estimates in each cell.
imagery_cells = sa.Table(
    "imagery_cells",
    metadata,
    sa.Column("h3", sa.BigInteger, primary_key=True, autoincrement=False),
    *_declare_required(sa.Double, "lat", "lon", "expected_per_year", "low", "high"),
    *_declare_required(sa.Text, "model", "wkt"),
    *_declare_required(sa.Integer, "spots"),
    *_declare_required(sa.Boolean, "calibrated"),
)

# The outcome for each image of a provider: a panorama, which may since be deleted, or the reason for rejecting it.
fetched_pictures = sa.Table(
    "fetched_pictures",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    *_declare_nullable(sa.Text, "panorama_id", "refusal"),
    *_declare_required(UtcDateTime, "fetched_at"),
)

# The completed points of an unfinished imagery run.
imagery_points = sa.Table(
    "imagery_points",
    metadata,
    _declare_parent_key("area", areas.c.name),
    sa.Column("point", sa.Integer, primary_key=True, autoincrement=False),
    # A digest of the run's points and settings.
    *_declare_required(sa.Text, "plan"),
    *_declare_nullable(sa.Text, "picture"),
    *_declare_required(UtcDateTime, "done_at"),
)

clips = sa.Table(
    "clips",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *_declare_nullable(sa.BigInteger, "h3", index=True),
    *_declare_required(sa.Text, "area", index=True),
    *_declare_nullable(sa.Text, "file_name"),
    *_declare_required(sa.Text, "model"),
    *_declare_nullable(sa.Double, "lat", "lon"),
    *_declare_required(sa.Double, "score", "duration_s"),
    *_declare_nullable(sa.Double, "accident_time_s", "first_warning_s"),
    *_declare_required(sa.Integer, "conflict_count"),
    *_declare_required(sa.Boolean, "has_video", "has_annotated_video"),
    *_declare_required(UtcDateTime, "created_at"),
    *_declare_required(sa.JSON, "details"),
)

# Derived from `cells` and `imagery_cells` by `queries/cell_blocks.py`, and rebuilt after each schema upgrade.
cell_blocks = sa.Table(
    "cell_blocks",
    metadata,
    sa.Column("area", sa.Text, sa.ForeignKey(fits.c.area, ondelete="CASCADE"), index=True),
    sa.Column("imagery_cell", sa.BigInteger, sa.ForeignKey(imagery_cells.c.h3, ondelete="CASCADE"), index=True),
    *_declare_required(sa.Text, "counted"),
    *_declare_required(sa.BigInteger, "precedence"),
    *_declare_required(sa.Double, *BOUNDS_COLUMNS),
    *_declare_required(sa.Boolean, "calibrated"),
    # Packed arrays of the cells' rates, and of their projected outlines.
    *_declare_required(sa.LargeBinary, "cells", "corners"),
    sa.Index("ix_cell_blocks_place", "south", "north", "west", "east"),
)

# SQLite runs bounding-box queries on these B-trees. PostGIS has a GiST index on `geom` instead.
_SQLITE_INDEXES = (
    *(
        sa.Index(f"ix_{table.name}_place", *table.c["lat", "lon"])
        for table in (cells, crashes, panoramas, imagery_cells)
    ),
    *(sa.Index(f"ix_{table.name}_place", *table.c["south", "north", "west", "east"]) for table in (sites, corridors)),
)

_FROM_WKT = f"ST_GeomFromText(wkt, {SRID})"
_FROM_LON_LAT = f"ST_SetSRID(ST_MakePoint(lon, lat), {SRID})"
# The geometry type and the generating expression of each table's `geom` column.
_GEOMETRY_COLUMNS = {
    cells: ("POLYGON", _FROM_WKT),
    imagery_cells: ("POLYGON", _FROM_WKT),
    sites: ("MULTILINESTRING", _FROM_WKT),
    corridors: ("MULTILINESTRING", _FROM_WKT),
    crashes: ("POINT", _FROM_LON_LAT),
    panoramas: ("POINT", _FROM_LON_LAT),
    clips: ("POINT", _FROM_LON_LAT),
}


@cache
def get_postgis_metadata() -> sa.MetaData:
    """Return the schema on PostGIS: a copy of `metadata` with an indexed `geom` column in each spatial table.

    PostgreSQL generates the column, so inserts are the same on both databases.
    """
    # The import takes about 0.2 s and adds a hook to every statement, which SQLite stores need not pay for.
    from geoalchemy2 import Geometry

    postgis_metadata = sa.MetaData()
    sqlite_index_names = {index.name for index in _SQLITE_INDEXES}
    for table in metadata.sorted_tables:
        postgis_table = table.to_metadata(postgis_metadata)
        postgis_table.indexes -= {index for index in postgis_table.indexes if index.name in sqlite_index_names}
        if table in _GEOMETRY_COLUMNS:
            geometry_type, expression = _GEOMETRY_COLUMNS[table]
            column_type = Geometry(geometry_type, SRID, spatial_index=False)
            postgis_table.append_column(sa.Column("geom", column_type, sa.Computed(expression, persisted=True)))
            postgis_table.append_constraint(sa.Index(f"ix_{table.name}_geom", "geom", postgresql_using="gist"))
    return postgis_metadata
