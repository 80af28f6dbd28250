"""The store's own copy of the events that datasets were seeded with."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "seeded_events",
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("received", sa.BigInteger),
        sa.Column("content", sa.LargeBinary),
    )
