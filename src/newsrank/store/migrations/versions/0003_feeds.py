"""What the pollers remember of each feed."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "feeds",
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("polled", sa.BigInteger),
        sa.Column("held_until", sa.BigInteger),
        sa.Column("turn", sa.Text),
        sa.Column("etag", sa.Text),
        sa.Column("last_modified", sa.Text),
    )
