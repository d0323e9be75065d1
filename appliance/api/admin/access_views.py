"""What the routes for logins and keys answer with, and what the command line reads."""

from msgspec import Struct


class LoginState(Struct):
    logged_in: bool
    has_password: bool
    oidc: bool
    csrf_token: str


class LoginView(Struct):
    id: str
    user: str
    address: str
    browser: str
    added: float
    expires: float
    # Whether it is the caller's own.
    current: bool


class LinkView(Struct):
    url: str
    expires: float


class KeyView(Struct):
    name: str
    # Its first characters, to tell which app has it.
    hint: str
    priority: str
    owner: bool
    added: float
    last_used: float | None
    requests: int
    prompt_tokens: int
    completion_tokens: int


class NewKeyView(KeyView):
    key: str
