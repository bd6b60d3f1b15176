"""Scored traffic-camera clips."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "clips",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("area", sa.Text, nullable=False, index=True),
        sa.Column("h3", sa.BigInteger, index=True),
        sa.Column("file_name", sa.Text),
        sa.Column("model", sa.Text, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("lat", "lon", "accident_time_s", "first_warning_s")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("score", "duration_s")),
        sa.Column("conflict_count", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("has_video", "has_annotated_video")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        from geoalchemy2 import Geometry

        point = sa.Computed("ST_SetSRID(ST_MakePoint(lon, lat), 4326)", persisted=True)
        op.add_column("clips", sa.Column("geom", Geometry("POINT", 4326, spatial_index=False), point))
        op.create_index("ix_clips_geom", "clips", ["geom"], postgresql_using="gist")
