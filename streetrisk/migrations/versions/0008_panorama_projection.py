"""The projection and the field of view that an upload specified."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("panoramas", sa.Column("projection", sa.Text))
    op.add_column("panoramas", sa.Column("fov_deg", sa.Double))
