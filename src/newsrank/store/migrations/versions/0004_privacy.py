"""Receipts, which keep an erased reader's events out, and the console's ended sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "receipts",
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("time", sa.BigInteger, index=True),
    )
    op.create_table(
        "ended_sessions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("expires", sa.BigInteger),
    )
