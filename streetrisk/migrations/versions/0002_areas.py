"""Areas: their streets, crash files and fits."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _declare_columns(column_type: Any, names: str, *, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=nullable) for name in names.split()]


def _declare_area_key(table: str = "areas", column: str = "name") -> sa.Column[str]:
    return sa.Column("area", sa.Text, sa.ForeignKey(f"{table}.{column}", ondelete="CASCADE"), primary_key=True)


def _create_layer_table(name: str, key: sa.Column[int], geometry_type: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        name,
        _declare_area_key("fits", "area"),
        key,
        *_declare_columns(sa.Double, "expected_per_year interval_low interval_high variance predicted_per_year"),
        *_declare_columns(sa.Double, "excess_per_year fatal_share fatal_or_serious_share", nullable=True),
        sa.Column("observed", sa.Integer),
        *columns,
        sa.Column("wkt", sa.Text, nullable=False),
    )
    _add_geometry_column(name, geometry_type, "ST_GeomFromText(wkt, 4326)")


def _add_geometry_column(table: str, geometry_type: str, expression: str) -> None:
    """On PostGIS, add the generated column `geom` and its GiST index."""
    if op.get_bind().dialect.name != "postgresql":
        return
    from geoalchemy2 import Geometry

    column_type = Geometry(geometry_type, 4326, spatial_index=False)
    op.add_column(table, sa.Column("geom", column_type, sa.Computed(expression, persisted=True)))
    op.create_index(f"ix_{table}_geom", table, ["geom"], postgresql_using="gist")


def upgrade() -> None:
    op.create_table("areas", sa.Column("name", sa.Text, primary_key=True))
    op.create_table(
        "street_files",
        _declare_area_key(),
        *_declare_columns(sa.Text, "id name"),
        *_declare_columns(sa.JSON, "report"),
        *_declare_columns(sa.LargeBinary, "lines places"),
    )
    op.create_table(
        "crash_files",
        _declare_area_key(),
        sa.Column("id", sa.Text, primary_key=True),
        *_declare_columns(sa.BigInteger, "sequence"),
        *_declare_columns(sa.Text, "name digest"),
        *_declare_columns(sa.JSON, "report"),
        *_declare_columns(sa.LargeBinary, "crashes"),
    )
    op.create_table(
        "fits",
        _declare_area_key(),
        *_declare_columns(sa.BigInteger, "precedence"),
        *_declare_columns(sa.DateTime(timezone=True), "fitted_at"),
        *_declare_columns(sa.Double, "west south east north"),
        sa.Column("years", sa.Double),
        *_declare_columns(sa.Boolean, "calibrated"),
        *_declare_columns(sa.Text, "counted model basis"),
        *_declare_columns(sa.JSON, "summary"),
    )
    _create_layer_table(
        "cells",
        sa.Column("h3", sa.BigInteger, primary_key=True, index=True),
        "POLYGON",
        *_declare_columns(sa.Double, "lon lat percentile"),
        *_declare_columns(sa.Integer, "site"),
        *_declare_columns(sa.Text, "factors"),
        *_declare_columns(sa.Boolean, "answers"),
    )
    _create_layer_table(
        "sites",
        sa.Column("site", sa.Integer, primary_key=True),
        "MULTILINESTRING",
        *_declare_columns(sa.Double, "lon lat west south east north percentile length_m"),
        *_declare_columns(sa.Text, "kind name road_class factors street_ids"),
        *_declare_columns(sa.Boolean, "high_injury"),
        sa.Column("corridor", sa.Integer),
    )
    _create_layer_table(
        "corridors",
        sa.Column("corridor", sa.Integer, primary_key=True),
        "MULTILINESTRING",
        *_declare_columns(sa.Double, "west south east north length_m expected_per_km_year"),
        *_declare_columns(sa.Integer, "sites"),
        *_declare_columns(sa.Text, "name"),
        *_declare_columns(sa.Boolean, "high_injury"),
    )
    op.create_table(
        "crashes",
        _declare_area_key(),
        sa.Column("crash", sa.Integer, primary_key=True),
        sa.Column("h3", sa.BigInteger, nullable=False, index=True),
        *_declare_columns(sa.Double, "lon lat"),
        *_declare_columns(sa.Integer, "year"),
        *_declare_columns(sa.Text, "date mode severity"),
    )
    _add_geometry_column("crashes", "POINT", "ST_SetSRID(ST_MakePoint(lon, lat), 4326)")
    for table in ("cells", "crashes"):
        op.create_index(f"ix_{table}_place", table, ["lat", "lon"])
    op.create_table(
        "cell_blocks",
        sa.Column("area", sa.Text, sa.ForeignKey("fits.area", ondelete="CASCADE"), index=True),
        sa.Column("imagery_cell", sa.BigInteger, sa.ForeignKey("imagery_cells.h3", ondelete="CASCADE"), index=True),
        *_declare_columns(sa.BigInteger, "precedence"),
        *_declare_columns(sa.Double, "west south east north"),
        *_declare_columns(sa.Boolean, "calibrated"),
        *_declare_columns(sa.Text, "counted"),
        *_declare_columns(sa.LargeBinary, "cells corners"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # The packed arrays barely compress, and decompressing them would slow every tile.
        op.execute("ALTER TABLE cell_blocks ALTER cells SET STORAGE EXTERNAL, ALTER corners SET STORAGE EXTERNAL")
    for table in ("sites", "corridors", "cell_blocks"):
        op.create_index(f"ix_{table}_place", table, ["south", "north", "west", "east"])
