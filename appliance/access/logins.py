"""The browsers that the owner is logged in with."""

from sqlmodel import Session, col, delete, select

from appliance.access.clock import SteadyClock
from appliance.access.network import ClientInfo
from appliance.access.secret import digest, new_secret
from appliance.store.config import Configuration
from appliance.store.database import Database
from appliance.store.tables import LoginRow

LOGIN_SECONDS = 30 * 86400

_MOST_LOGINS = 50


def csrf_token(cookie: str) -> str:
    """Only a page that was served with this cookie can know it, and it reveals no cookie."""
    return digest(f"csrf {cookie}")


class Logins:
    def __init__(self, database: Database, config: Configuration, clock: SteadyClock) -> None:
        self._database = database
        self._config = config
        self._clock = clock
        self._all: dict[str, LoginRow] = {}

    async def load(self) -> None:
        rows = await self._database.run(lambda session: session.exec(select(LoginRow)).all())
        self._all = {row.id: row for row in rows}

    def listed(self) -> list[LoginRow]:
        """The newest comes first."""
        return sorted(filter(self._is_valid, self._all.values()), key=lambda login: -login.added)

    def identify(self, cookie: str) -> LoginRow | None:
        login = self._all.get(digest(cookie))
        return login if login and self._is_valid(login) else None

    async def begin(self, client_info: ClientInfo, oidc_user: str | None = None) -> str:
        """The new login's cookie."""
        cookie, now = new_secret(), self._clock.now()
        login = LoginRow(
            id=digest(cookie),
            user=oidc_user or "owner",
            oidc_terms=None if oidc_user is None else client_info.config.oidc_terms,
            address=client_info.address,
            browser=client_info.headers.get("user-agent", "")[:200],
            added=now,
            expires=now + LOGIN_SECONDS,
        )
        self._all = {kept.id: kept for kept in [login, *self.listed()][:_MOST_LOGINS]}
        others_go = delete(LoginRow).where(col(LoginRow.id).not_in(list(self._all)))
        stored = LoginRow(**login.model_dump())

        def write(session: Session) -> None:
            session.exec(others_go)
            session.add(stored)

        await self._database.run(write, urgent=True)  # The owner has to get in, to make room.
        return cookie

    async def end(self, ids: list[str]) -> None:
        statement = delete(LoginRow).where(col(LoginRow.id).in_(ids))
        await self._database.run(lambda session: session.exec(statement), urgent=True)
        for login_id in ids:
            self._all.pop(login_id, None)

    async def end_all(self) -> None:
        await self.end(list(self._all))

    async def end_lapsed(self) -> None:
        """After a change of settings, so that changing them back brings no login back."""
        if lapsed := [login.id for login in self._all.values() if not self._is_valid(login)]:
            await self.end(lapsed)

    def _is_valid(self, login: LoginRow) -> bool:
        terms = self._config.current.oidc_terms
        has_expired = self._clock.has_expired(login.added, login.expires)
        return not has_expired and login.oidc_terms in (None, terms)
