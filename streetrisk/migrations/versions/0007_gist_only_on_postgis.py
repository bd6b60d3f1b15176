"""Removal of the coordinate B-trees on PostGIS, where bounding-box queries use the GiST index on `geom`."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        for table in ("cells", "sites", "corridors", "crashes", "panoramas", "imagery_cells"):
            op.drop_index(f"ix_{table}_place", table, if_exists=True)
