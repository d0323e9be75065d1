"""The child process that checks one ID token. It answers with the claims, or with the fault."""

from typing import cast

from authlib.common.errors import AuthlibBaseError
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet, KeySetSerialization
from joserfc.jws import JWSRegistry

from appliance.access.id_token import Claims, IdToken
from appliance.core.channel import Channel

# Never `none`, nor one whose key the client shares.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_CLOCK_SKEW_SECONDS = 120


def _claims(token: IdToken) -> Claims:
    keys = KeySet.import_key_set(cast(KeySetSerialization, token.keys))
    registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    signed = jwt.decode(token.text, keys, registry=registry)
    CodeIDToken(
        signed.claims,
        signed.header,
        {"iss": {"values": [token.issuer]}, "aud": {"values": [token.client_id]}},
        {"nonce": token.nonce, "client_id": token.client_id, "access_token": token.access_token},
    ).validate(leeway=_CLOCK_SKEW_SECONDS)
    return signed.claims


def main() -> None:
    channel: Channel[IdToken] = Channel(IdToken)
    try:
        channel.send(_claims(channel.receive()))
    except (JoseError, AuthlibBaseError, ValueError, LookupError, TypeError) as error:
        channel.send(str(error))


if __name__ == "__main__":
    main()
