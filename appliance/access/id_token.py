"""Having an ID token checked. Its libraries would stay in the daemon for good, so a child does."""

from typing import Any

from msgspec import Struct

from appliance.core.children import ChildGoneError, running_child
from appliance.core.errors import ForbiddenError, UnavailableError

Claims = dict[str, Any]


class IdToken(Struct):
    text: str
    # The provider's JWK set.
    keys: dict[str, Any]
    # What its claims have to agree with.
    issuer: str
    client_id: str
    nonce: str
    access_token: str


async def verified_claims(token: IdToken) -> Claims:
    async with running_child("appliance.access.verifier", Claims | str, "sign-in") as child:
        child.send(token)
        try:
            answer: Claims | str = await child.receive()
        except ChildGoneError as gone:
            raise UnavailableError(
                f"The process that checks the ID token {gone}. Try again, or use the password."
            ) from None
    if isinstance(answer, str):
        raise invalid_token(answer)
    return answer


def invalid_token(fault: str) -> ForbiddenError:
    return ForbiddenError(
        f"The provider's ID token is not valid ({fault[:120]}). Check the setting "
        "oidc_client_id, the board's clock, and that the provider has a signing key."
    )
