"""Panoramas, their cells, and jobs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _declare_required(column_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def upgrade() -> None:
    state = op.create_table(
        "store_state", *_declare_required(sa.BigInteger, "changes"), *_declare_required(sa.Text, "stamp")
    )
    op.bulk_insert(state, [{"changes": 0, "stamp": "empty"}])
    op.create_table(
        "panoramas",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("h3", sa.BigInteger, nullable=False, index=True),
        *_declare_required(sa.Text, "area", "model", "method"),
        *_declare_required(sa.Double, "lat", "lon", "expected_per_year", "low", "high"),
        *_declare_required(sa.Integer, "width", "height"),
        *_declare_required(sa.JSON, "detections", "counts"),
        *_declare_required(sa.Boolean, "calibrated"),
        *_declare_required(sa.DateTime(timezone=True), "created_at"),
        *(sa.Column(name, sa.Double) for name in ("heading", "coverage_deg", "pcpm_per_year")),
        sa.Column("captured_at", sa.DateTime),
        sa.Column("file_name", sa.Text),
        sa.Column("count_model", sa.Text, nullable=False),
    )
    op.create_table(
        "panorama_embeddings",
        sa.Column("panorama_id", sa.Text, sa.ForeignKey("panoramas.id", ondelete="CASCADE"), primary_key=True),
        *_declare_required(sa.LargeBinary, "tensors"),
    )
    op.create_table(
        "imagery_cells",
        sa.Column("h3", sa.BigInteger, primary_key=True, autoincrement=False),
        *_declare_required(sa.Double, "lat", "lon", "expected_per_year", "low", "high"),
        *_declare_required(sa.Integer, "spots"),
        *_declare_required(sa.Boolean, "calibrated"),
        *_declare_required(sa.Text, "model", "wkt"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, index=True),
        *_declare_required(sa.Text, "kind", "status"),
        *_declare_required(sa.Double, "progress"),
        *_declare_required(sa.Integer, "attempts"),
        *_declare_required(sa.Boolean, "sealed"),
        *_declare_required(sa.JSON, "parameters"),
        *(sa.Column(name, sa.Text) for name in ("stage", "error_kind", "error")),
        sa.Column("result", sa.JSON),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
    )
    for table in ("panoramas", "imagery_cells"):
        op.create_index(f"ix_{table}_place", table, ["lat", "lon"])
    _add_geometry_column("panoramas", "POINT", "ST_SetSRID(ST_MakePoint(lon, lat), 4326)")
    _add_geometry_column("imagery_cells", "POLYGON", "ST_GeomFromText(wkt, 4326)")


def _add_geometry_column(table: str, geometry_type: str, expression: str) -> None:
    """On PostGIS, add the generated column `geom` and its GiST index."""
    if op.get_bind().dialect.name != "postgresql":
        return
    from geoalchemy2 import Geometry

    column_type = Geometry(geometry_type, 4326, spatial_index=False)
    op.add_column(table, sa.Column("geom", column_type, sa.Computed(expression, persisted=True)))
    op.create_index(f"ix_{table}_geom", table, ["geom"], postgresql_using="gist")
