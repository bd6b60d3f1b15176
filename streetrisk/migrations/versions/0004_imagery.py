"""The source of a panorama, the images fetched from providers, and the progress of imagery runs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("panoramas", sa.Column("source", sa.JSON))
    op.create_table(
        "fetched_pictures",
        sa.Column("key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text) for name in ("panorama_id", "refusal")),
        sa.Column("fetched_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "imagery_points",
        sa.Column("area", sa.Text, sa.ForeignKey("areas.name", ondelete="CASCADE"), primary_key=True),
        sa.Column("point", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("plan", sa.Text, nullable=False),
        sa.Column("picture", sa.Text),
        sa.Column("done_at", sa.DateTime(timezone=True), nullable=False),
    )
