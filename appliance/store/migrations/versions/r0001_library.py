"""Models, their files and aliases, the appliance's settings, and downloads."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _owner() -> sa.Column[str]:
    key = sa.ForeignKey("model.name", ondelete="CASCADE")
    return sa.Column("model", sa.String, key, nullable=False, index=True)


def upgrade() -> None:
    op.create_table(
        "model",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("added", sa.Float, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("working_engine", sa.String),
        sa.Column("fallback", sa.JSON),
        sa.Column("active", sa.Boolean, nullable=False),
    )
    op.create_table(
        "file",
        sa.Column("path", sa.String, primary_key=True),
        _owner(),
        sa.Column("companions", sa.JSON, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.String, nullable=False),
        sa.Column("missing", sa.Boolean, nullable=False),
        sa.Column("findings", sa.JSON, nullable=False),
        sa.Column("source", sa.String),
        sa.Column("load_advice", sa.String),
        sa.Column("adapter", sa.String),
        sa.Column("scale", sa.Float, nullable=False),
    )
    op.create_table("alias", sa.Column("name", sa.String, primary_key=True), _owner())
    op.create_table(
        "config",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )
    op.create_table(
        "download",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("added", sa.Float, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("order", sa.JSON, nullable=False),
        sa.Column("offer", sa.JSON),
        sa.Column("failure", sa.JSON),
    )
