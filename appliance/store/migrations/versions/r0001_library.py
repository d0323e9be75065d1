"""Models, their files and aliases, the appliance's settings, downloads, and who gets in."""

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
        sa.Column("remote", sa.JSON),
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
    op.create_table(
        "key",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("hint", sa.String, nullable=False),
        sa.Column("priority", sa.String, nullable=False),
        sa.Column("owner", sa.Boolean, nullable=False),
        sa.Column("added", sa.Float, nullable=False),
        sa.Column("revoked", sa.Boolean, nullable=False),
        sa.Column("last_used", sa.Float),
        sa.Column("requests", sa.BigInteger, nullable=False),
        sa.Column("prompt_tokens", sa.BigInteger, nullable=False),
        sa.Column("completion_tokens", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "login",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("oidc_terms", sa.String),
        sa.Column("address", sa.String, nullable=False),
        sa.Column("browser", sa.String, nullable=False),
        sa.Column("added", sa.Float, nullable=False),
        sa.Column("expires", sa.Float, nullable=False),
    )
    op.create_table(
        "password",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("argon2", sa.String, nullable=False),
        sa.Column("link", sa.String, nullable=False),
        sa.Column("link_expires", sa.Float, nullable=False),
    )
