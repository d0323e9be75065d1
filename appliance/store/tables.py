"""The tables. A change here needs a migration; see CONTRIBUTING.md."""

import time
from typing import Any

from sqlalchemy import JSON, BigInteger
from sqlmodel import Field, SQLModel


class ModelRow(SQLModel, table=True):
    __tablename__ = "model"

    name: str = Field(primary_key=True)
    added: float = Field(default_factory=time.time)
    # Only those that differ from the defaults.
    settings: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    # Set when `engine=auto` had to pass over a better one, with the reason in `fallback`.
    working_engine: str | None = None
    fallback: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    active: bool = False
    # Set for a model on another server, which has no files. It holds that server's key.
    remote: dict[str, Any] | None = Field(default=None, sa_type=JSON)


class FileRow(SQLModel, table=True):
    __tablename__ = "file"

    # Relative to the models folder, like its companions, so that the folder can move.
    path: str = Field(primary_key=True)
    model: str = Field(foreign_key="model.name", ondelete="CASCADE", index=True)
    companions: list[str] = Field(default_factory=list, sa_type=JSON)
    size: int = Field(sa_type=BigInteger)
    stamp: str
    missing: bool = False
    findings: dict[str, Any] = Field(sa_type=JSON)
    source: str | None = None
    load_advice: str | None = None
    # Set when the file is a LoRA adapter.
    adapter: str | None = None
    scale: float = 1.0


class AliasRow(SQLModel, table=True):
    __tablename__ = "alias"

    name: str = Field(primary_key=True)
    model: str = Field(foreign_key="model.name", ondelete="CASCADE", index=True)


class ConfigRow(SQLModel, table=True):
    __tablename__ = "config"

    name: str = Field(primary_key=True)
    value: Any = Field(sa_type=JSON)


class DownloadRow(SQLModel, table=True):
    __tablename__ = "download"

    id: str = Field(primary_key=True)
    added: float
    state: str
    name: str
    order: dict[str, Any] = Field(sa_type=JSON)
    offer: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    failure: dict[str, Any] | None = Field(default=None, sa_type=JSON)


class KeyRow(SQLModel, table=True):
    __tablename__ = "key"

    digest: str = Field(primary_key=True)
    name: str
    hint: str
    priority: str
    owner: bool
    added: float = Field(default_factory=time.time)
    revoked: bool = False
    last_used: float | None = None
    requests: int = Field(default=0, sa_type=BigInteger)
    prompt_tokens: int = Field(default=0, sa_type=BigInteger)
    completion_tokens: int = Field(default=0, sa_type=BigInteger)


class LoginRow(SQLModel, table=True):
    __tablename__ = "login"

    # The digest of its cookie.
    id: str = Field(primary_key=True)
    user: str
    # The settings under which a provider's user was let in. When they change, the login ends.
    oidc_terms: str | None
    address: str
    browser: str
    added: float
    expires: float


class PasswordRow(SQLModel, table=True):
    __tablename__ = "password"

    id: int = Field(default=1, primary_key=True)
    argon2: str = ""
    # The digest of the one-time link's secret.
    link: str = ""
    link_expires: float = 0
