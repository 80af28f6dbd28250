"""The server's own copies of its models, what each start named, and room to try a write."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_EARLIER_STARTS = """
    INSERT INTO starts (id, market, path, version, is_first)
    SELECT deployments.id, market, path, deployments.version, at_start
    FROM deployments JOIN models ON models.version = deployments.version
    WHERE at_start
"""
_DROP_READER = "DELETE FROM copy_readers WHERE key = NEW.key;"


def upgrade() -> None:
    _create_copies()
    _drop_readers_on_erasure()
    op.create_table(
        "starts",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("launch", sa.Text, index=True),
        sa.Column("market", sa.Text),
        sa.Column("path", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("is_first", sa.Boolean),
    )
    op.execute(_EARLIER_STARTS)
    op.create_table("trial_writes", sa.Column("filler", sa.LargeBinary))


def _create_copies() -> None:
    op.create_table(
        "copies",
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text),
        sa.Column("used", sa.BigInteger),
        sa.Column("layout", sa.Text),
    )
    op.create_table(
        "parts",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary),
    )
    op.create_table(
        "copy_parts",
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True, index=True),
    )
    op.create_table(
        "copy_readers",
        sa.Column("version", sa.Text, primary_key=True),
        sa.Column("tensor", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("key", sa.BigInteger, index=True),
        sa.Column("id", sa.LargeBinary),
        sa.Column("vector", sa.LargeBinary),
    )


def _drop_readers_on_erasure() -> None:
    """A reader who is in `erasures` already has no rows, since no copy takes them in."""
    trigger = "CREATE TRIGGER drop_erased_reader AFTER INSERT ON erasures FOR EACH ROW"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{trigger} BEGIN {_DROP_READER} END")
        return
    op.execute(
        "CREATE OR REPLACE FUNCTION drop_erased_reader() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN {_DROP_READER} RETURN NULL; END $$"
    )
    op.execute(f"{trigger} EXECUTE FUNCTION drop_erased_reader()")
