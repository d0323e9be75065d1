"""Telling a server's hiccup from a lasting failure, on a clock that stands still."""

import pytest

from appliance.core.errors import RemoteError, UnreachableError, relayed
from appliance.engines.protocol import Load
from appliance.settings.model import Loading
from appliance.workers.health import Health
from appliance.workers.plans import Plan
from appliance.workers.remotes import Remotes

PLAN = Plan("big", "remote", Load("", "big", "", Loading(), 0), 0, None)
DAY = 86400


class Server:
    def __init__(self):
        self.now = 0
        self.remotes = Remotes(Health(lambda: self.now), lambda: self.now)

    def refuses(self, *times):
        for self.now in times:
            self.remotes.failed(PLAN, RemoteError("It has failed."))

    def is_failing(self, at):
        self.now = at
        return self.remotes.fault(PLAN) is not None


@pytest.fixture
def server():
    return Server()


def test_a_burst_is_forgotten_unless_the_next_request_fails_too(server):
    server.refuses(0, 1)
    assert not server.is_failing(at=1)
    server.refuses(2)
    assert server.is_failing(at=61) and not server.is_failing(at=62)
    server.refuses(DAY)
    assert server.is_failing(at=2 * DAY)


def test_a_lasting_failure_ends_with_a_reply(server):
    server.refuses(0, 30, 60)
    assert server.is_failing(at=DAY)
    server.remotes.answered(PLAN)
    server.refuses(DAY)
    assert not server.is_failing(at=DAY)


@pytest.mark.parametrize(("message", "stays"), [(relayed("No upstream"), True), ("Silent", False)])
def test_outages_count_only_if_the_server_itself_has_told_of_them(server, message, stays):
    for server.now in (0, 30, 60):
        server.remotes.redacted(PLAN, UnreachableError(message))
    assert server.is_failing(at=DAY) == stays
