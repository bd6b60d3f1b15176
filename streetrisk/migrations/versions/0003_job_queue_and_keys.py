"""The queue entries of open jobs, and access keys."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "job_queue",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("queue", sa.Text, nullable=False, index=True),
        sa.Column("run", sa.Integer, nullable=False, index=True),
        sa.Column("after", sa.JSON, nullable=False),
        sa.Column("area", sa.Text, index=True),
    )
    op.execute(
        """INSERT INTO job_queue (job_id, queue, run, "after")
           SELECT id, CASE WHEN kind = 'panorama' THEN 'models' ELSE 'light' END, 0, '[]'
           FROM jobs WHERE status IN ('queued', 'running')"""
    )
    op.create_table(
        "access_keys",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "role", "digest")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
    )
