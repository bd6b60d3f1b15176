"""The code and the parameter names of a failed job's error."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("error_code", sa.Text))
    op.add_column("jobs", sa.Column("error_parameters", sa.JSON))
