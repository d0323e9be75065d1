"""The apps' keys. They are checked and counted in memory, so a request never touches the disk."""

import asyncio
import logging
import re
import secrets
import unicodedata

from sqlmodel import Session, col, select, update

from appliance.access.clock import SteadyClock
from appliance.access.secret import digest
from appliance.core.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    RocklingError,
    UnauthorizedError,
)
from appliance.core.events import Usage
from appliance.settings.model import Priority
from appliance.store.database import Database
from appliance.store.tables import KeyRow

log = logging.getLogger(__name__)

SAVE_USE_SECONDS = 900

_NAME = re.compile(r"[\w .@()'-]{1,64}")
_USE = {"last_used", "requests", "prompt_tokens", "completion_tokens"}


def _normalised(name: str) -> str:
    """A phone types a curly apostrophe."""
    return unicodedata.normalize("NFC", " ".join(name.split())).replace("\u2019", "'")


def check_key_name(typed: str) -> str:
    name = _normalised(typed)
    # `\w` leaves out marks, such as the vowels of Hindi and Thai.
    letters = "".join("a" if unicodedata.category(each) in ("Mn", "Mc") else each for each in name)
    if not (name[:1].isalnum() and _NAME.fullmatch(letters)):
        raise InvalidRequestError(
            f"{typed[:64]!r} cannot be a key's name. Use up to 64 letters, digits, spaces, dots "
            "and hyphens, such as the name of its app.",
            param="name",
        )
    return name


def revoked() -> UnauthorizedError:
    return UnauthorizedError(
        "This key has been revoked. Give the app a new one: rockling key create NAME"
    )


class Keys:
    def __init__(self, database: Database, clock: SteadyClock) -> None:
        # By digest. A revoked key stays, to be refused even where no key is needed.
        self.all: dict[str, KeyRow] = {}
        # Held from the choice of a name until it is recorded.
        self.naming = asyncio.Lock()
        self._database = database
        self._clock = clock
        self._unsaved: set[str] = set()

    async def load(self) -> None:
        """Where memory has a key already, its counts are the later ones."""
        for row in await self._database.run(lambda session: session.exec(select(KeyRow)).all()):
            self.all.setdefault(row.digest, row).sqlmodel_update(row.model_dump(exclude=_USE))

    def listed(self) -> list[KeyRow]:
        return sorted((key for key in self.all.values() if not key.revoked), key=lambda k: k.added)

    def find(self, name: str) -> KeyRow | None:
        wanted = _normalised(name).casefold()
        return next((key for key in self.listed() if key.name.casefold() == wanted), None)

    def resolve(self, name: str) -> KeyRow:
        if key := self.find(name):
            return key
        raise NotFoundError(f"There is no key named {name[:64]!r}. See `rockling key list`.")

    def resolve_leaked(self, name_or_secret: str) -> KeyRow:
        """Whoever finds a key where it should not be may not know its name."""
        return self.all.get(digest(name_or_secret.strip())) or self.resolve(name_or_secret)

    def identify(self, secret: str) -> KeyRow | None:
        key = self.all.get(digest(secret))
        if key and key.revoked:
            raise revoked()
        return key

    async def create(self, name: str, priority: Priority, *, owner: bool) -> tuple[KeyRow, str]:
        secret = f"rk-{secrets.token_hex(24)}"  # Letters and digits survive any app's form.
        key = KeyRow(
            digest=digest(secret),
            name=check_key_name(name),
            hint=secret[:7],
            priority=priority,
            owner=owner,
        )
        async with self.naming:
            if rival := self.find(name):
                raise ConflictError(
                    f"There is a key named {rival.name} already. Choose another name, or revoke "
                    "that key first.",
                    param="name",
                )
            await self._database.run(lambda session: session.add(key))
            self.all[key.digest] = key
        return key, secret

    async def change(self, key: KeyRow, **values: object) -> None:
        await self._write({key.digest: values})
        key.sqlmodel_update(values)

    def count(self, name: str | None, usage: Usage) -> None:
        if name and (key := self.find(name)):
            key.last_used = self._clock.now()
            key.requests += 1
            key.prompt_tokens += usage.prompt_tokens
            key.completion_tokens += usage.completion_tokens
            self._unsaved.add(key.digest)

    async def save_use(self) -> None:
        used, self._unsaved = self._unsaved, set()
        try:
            await self._write({name: self.all[name].model_dump(include=_USE) for name in used})
        except RocklingError as error:
            self._unsaved |= used
            log.warning("Cannot record the keys' use: %s", error.message)

    async def _write(self, changes: dict[str, dict[str, object]]) -> None:
        def write(session: Session) -> None:
            for which, values in changes.items():
                session.exec(update(KeyRow).where(col(KeyRow.digest) == which).values(values))

        if changes:
            await self._database.run(write, urgent=True)
