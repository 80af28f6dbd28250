"""The first tables."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    head = op.create_table(
        "head",
        sa.Column("salt", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger),
        sa.Column("control", sa.BigInteger),
    )
    op.create_table(
        "articles",
        sa.Column("id", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger, index=True),
        sa.Column("title", sa.Text),
        sa.Column("abstract", sa.Text),
        sa.Column("category", sa.Text),
        sa.Column("subcategory", sa.Text),
        sa.Column("url", sa.Text),
        sa.Column("market", sa.Text),
        sa.Column("entities", sa.JSON),
        sa.Column("mentions", sa.JSON),
        sa.Column("published", sa.BigInteger),
        sa.Column("born", sa.BigInteger),
        sa.Column("deleted", sa.Boolean),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger, index=True),
        sa.Column("kind", sa.SmallInteger),
        sa.Column("reader", sa.Text, index=True),
        sa.Column("article", sa.Text),
        sa.Column("time", sa.BigInteger),
        sa.Column("request_id", sa.Text),
        sa.Column("received", sa.BigInteger, index=True),
    )
    op.create_table(
        "erasures",
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger, index=True),
        sa.Column("time", sa.BigInteger),
    )
    op.create_table(
        "snapshots",
        sa.Column("kind", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger),
        sa.Column("content", sa.LargeBinary),
    )
    op.create_table(
        "seeds",
        sa.Column("fingerprint", sa.Text, primary_key=True, autoincrement=False),
    )
    op.create_table(
        "answers",
        sa.Column("request_id", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("time", sa.BigInteger, index=True),
        sa.Column("reader", sa.Text, index=True),
        sa.Column("market", sa.Text),
        sa.Column("route", sa.Text),
        sa.Column("model", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("flight", sa.BigInteger),
        sa.Column("arm", sa.Text),
        sa.Column("milliseconds", sa.Float),
        sa.Column("failed", sa.Boolean),
        sa.Column("has_pins", sa.Boolean),
        sa.Column("items", sa.JSON),
    )
    op.create_table(
        "assignments",
        sa.Column("flight", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("reader", sa.Text, primary_key=True, autoincrement=False, index=True),
        sa.Column("arm", sa.Text),
        sa.Column("market", sa.Text),
        sa.Column("time", sa.BigInteger),
    )
    op.create_table(
        "rules",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("rule", sa.JSON),
        sa.Column("created", sa.BigInteger),
        sa.Column("expires", sa.BigInteger),
        sa.Column("undone", sa.BigInteger),
        sa.Column("undone_by", sa.Text),
    )
    op.create_table(
        "models",
        sa.Column("version", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text),
        sa.Column("path", sa.Text),
        sa.Column("added", sa.BigInteger),
    )
    op.create_table(
        "deployments",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("market", sa.Text),
        sa.Column("version", sa.Text),
        sa.Column("time", sa.BigInteger),
        sa.Column("at_start", sa.Boolean),
        sa.Column("undone", sa.BigInteger),
    )
    op.create_table(
        "flights",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text),
        sa.Column("salt", sa.Text),
        sa.Column("markets", sa.JSON),
        sa.Column("arms", sa.JSON),
        sa.Column("started", sa.BigInteger),
        sa.Column("stopped", sa.BigInteger),
    )
    op.bulk_insert(head, [{"salt": secrets.token_hex(16), "seq": 0, "control": 0}])
