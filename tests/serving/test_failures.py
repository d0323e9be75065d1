"""An error on its way from one process to another."""

import pytest

import appliance.store.database  # noqa: F401 - It has a kind of error with its own arguments.
from appliance.core.errors import Failure, RocklingError

KINDS = [RocklingError, *RocklingError.__subclasses__()]


@pytest.mark.parametrize("status, code", sorted({(kind.status, kind.code) for kind in KINDS}))
def test_every_code_arrives_as_it_was_sent(status, code):
    sent = Failure(code, "It broke. Mend it.", "model")
    arrived = sent.error()
    assert (arrived.status, Failure.of(arrived)) == (status, sent)
