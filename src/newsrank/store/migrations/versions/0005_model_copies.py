"""The server's own copies of its models."""

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    pass
