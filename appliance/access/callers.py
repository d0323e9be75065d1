"""From the credentials that a request carries to who is calling."""

import re
from dataclasses import dataclass

from appliance.access.clock import SteadyClock
from appliance.access.keys import Keys
from appliance.access.logins import Logins, csrf_token
from appliance.access.network import ClientInfo
from appliance.access.password import Password
from appliance.access.secret import same
from appliance.store.config import Configuration
from appliance.store.database import Database
from appliance.store.tables import KeyRow, LoginRow

_READING = ("GET", "HEAD", "OPTIONS")
# People paste the scheme into an app's field for the key, too.
_SCHEME = re.compile(r"^\s*bearer\s", re.IGNORECASE)


@dataclass(frozen=True)
class Caller:
    has_admin_token: bool = False
    key: KeyRow | None = None
    login: LoginRow | None = None
    csrf_token: str = ""
    # A browser sent a good cookie, but not for one of the panel's pages.
    may_be_forged: bool = False

    @property
    def is_owner(self) -> bool:
        return self.has_admin_token or bool(self.login or (self.key and self.key.owner))


class Access:
    def __init__(self, database: Database, config: Configuration, token: str) -> None:
        self.clock = SteadyClock(database)
        self.keys = Keys(database, self.clock)
        self.logins = Logins(database, config, self.clock)
        self.password = Password(database, self.logins, self.clock)
        # Ends each route that shuts someone out, once all of that has taken effect.
        self.confirm_saved = database.confirm_saved
        self._token = token

    async def load(self) -> None:
        for part in (self.clock, self.keys, self.logins, self.password):
            await part.load()

    def identify(self, client_info: ClientInfo, method: str, cookie: str) -> Caller:
        scheme, _, bearer = client_info.headers.get("authorization", "").strip().partition(" ")
        offered = (
            bearer if scheme.lower() == "bearer" else "",
            client_info.headers.get("x-api-key", ""),
        )
        secrets = [_SCHEME.sub("", secret).strip() for secret in offered if secret]
        # All are looked up, so that a revoked key is refused whatever comes with it.
        keys = [key for secret in secrets if (key := self.keys.identify(secret))]
        if any(same(secret, self._token) for secret in secrets):
            return Caller(has_admin_token=True)
        if keys:
            return Caller(key=keys[0])
        if not (cookie and (login := self.logins.identify(cookie))):
            return Caller()
        token = csrf_token(cookie)
        is_meant = method in _READING or same(client_info.headers.get("x-csrf-token", ""), token)
        if is_meant and client_info.is_from_own_page:
            return Caller(login=login, csrf_token=token)
        return Caller(may_be_forged=True)
