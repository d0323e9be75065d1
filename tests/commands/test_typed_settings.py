"""What the owner types into a setting. The panel and the commands both send it as text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.api.panel.forms import _field
from appliance.core.errors import InvalidRequestError
from appliance.settings import appliance, model
from appliance.settings.declarations import apply_changes, declarations

GROUPS = (*appliance.GROUPS, *model.GROUPS)
SETTINGS = declarations(GROUPS)


@pytest.mark.parametrize(
    ("name", "typed", "stored"),
    [
        ("memory_limit_mb", "4 GB", 4000),
        ("memory_limit_mb", "1,5g", 1500),
        ("memory_limit_mb", "2 gigabytes", 2000),
        ("memory_limit_mb", "4 GiB", 4295),
        ("memory_limit_mb", "4\N{NARROW NO-BREAK SPACE}000 MB", 4000),
        ("memory_limit_mb", "1.000.000", 10**6),
        ("memory_limit_mb", 4000.0, 4000),
        ("context", "8,192", 8192),
        ("context", "8.192", 8192),
        ("context", "4096.0", 4096),
        ("context", "8.192E+03", 8192),
        ("temperature", "\uff10\uff0e\uff17", 0.7),
        ("seed", "\N{MINUS SIGN}1", -1),
        ("seed", str(2**63 - 1), 2**63 - 1),
        ("temperature", "0,7", 0.7),
        ("temperature", " .7 ", 0.7),
        ("repeat_penalty", "1.100", 1.1),
        ("min_p", "5e-2", 0.05),
        ("top_p", "95 %", 0.95),
        ("stall_seconds", "2 hours", 7200),
        ("stall_seconds", "1 hour and 30 mins", 5400),
        ("max_audio_minutes", "1,1 h", 66),
        ("max_audio_minutes", "90", 90),
        ("keep_alive", "2 Hours", "2h"),
        ("keep_alive", "1h 30m", "1h30m"),
        ("keep_alive", "0,5 days", "0.5d"),
        ("keep_alive", "-1", "-1"),
        ("keep_alive", 300, "300"),
        ("allowed_hosts", "a.org; B.org;", ("a.org", "b.org")),
        ("allowed_hosts", "a.org b.org\r\nnas", ("a.org", "b.org", "nas")),
        ("allowed_origins", "http://[fd00::1]:81", ("http://[fd00::1]:81",)),
        ("allowed_origins", "http://[fd00::1]", ("http://[fd00::1]",)),
        ("allowed_origins", "['moz-extension://a1', 'b.org']", ("moz-extension://a1", "b.org")),
        ("trusted_proxies", "10.0.0.1; 10.1.0.0/16", ("10.0.0.1", "10.1.0.0/16")),
        ("oidc_users", "Jane Doe", ("Jane Doe",)),
        ("oidc_users", "Jane Doe; a@b.org c@d.org", ("Jane Doe", "a@b.org", "c@d.org")),
        ("oidc_users", '["Doe, Jane"]', ("Doe, Jane",)),
        ("oidc_issuer", " id.example.org/realms/Home ", "id.example.org/realms/Home"),
        ("failover", "big small", ("big", "small")),
        ("tensor_split", "3,1", (3, 1)),
        ("tensor_split", "0,75; 0,25", (0.75, 0.25)),
        ("stop", "a, b", ("a, b",)),
        ("stop", '[ "a", "b" ]', ("a", "b")),
        ("messages", "User:Hi, Al\r\nassistant: A\nB ", ("user: Hi, Al", "assistant: A\nB")),
        ("messages", r"user: Hi\nassistant: Ho", ("user: Hi", "assistant: Ho")),
        ("messages", '[\n  "user: Say user: twice"\n]', ("user: Say user: twice",)),
        ("system", " 4.000; a ", " 4.000; a "),
    ],
)
def test_a_value_is_taken_as_it_is_meant(name, typed, stored):
    assert SETTINGS[name].check(typed) == stored


@pytest.mark.parametrize(
    ("name", "typed", "told"),
    [
        ("memory_limit_mb", "4.000", "may mean 4 or 4000"),
        ("max_body_mb", "4,000", "may mean 4 or 4000"),
        ("memory_limit_mb", "1.500 GB", "may mean 1500 or 1500000"),
        ("memory_limit_mb", "500 kB", "0 to 10000000 MB"),
        ("memory_limit_mb", "100 KiB", "0 to 10000000 MB"),
        ("memory_limit_mb", "2 hours", "0 to 10000000 MB"),
        ("context", "8k", "1000 or 1024"),
        ("context", "40 96", "whole numbers"),
        ("max_tools", "1.5", "whole numbers"),
        ("max_tools", "many", "1 to 4096"),
        ("temperature", "nan", "0 to 100"),
        ("stall_seconds", "forever", "1 to 86400 seconds"),
        ("stall_seconds", "1:30", "1 to 86400 seconds"),
        ("max_audio_minutes", "90 s", "minutes, in whole numbers"),
        ("keep_alive", "1.000", "may mean 1 or 1000"),
        ("keep_alive", "1h 30", "5m or 2 hours"),
        ("keep_alive", "2 months", "5m or 2 hours"),
        ("oidc_issuer", "not a url", "such as https://"),
        ("oidc_issuer", "ftp://id.example.org", "such as https://"),
        ("oidc_issuer", "http://id.example.org:port", "such as https://"),
        ("allowed_origins", "not a url", "such as https://"),
        ("allowed_hosts", ["not a url"], "such as ai.example.org"),
        ("trusted_proxies", "proxy.lan", "such as 192.168.1.7"),
        ("allowed_managers", "nas", "such as 192.168.1.7"),
        ("messages", "Hello", "start a line, with its role"),
        ("messages", "user: Hi, assistant: Ho", "start a line, with its role"),
        ("oidc_users", "Jane Doe <jane@example.org>", "commas between people"),
        ("tensor_split", "0,75 0,25", "semicolons"),
        ("mdns_name", "attic pi", "letters from a to z"),
        ("device_map", "cuda=all", "DEVICE=SHARE"),
        ("nodes", "pi:port", "HOST:PORT"),
    ],
)
def test_a_refusal_says_what_to_type(name, typed, told):
    with pytest.raises(InvalidRequestError, match=told) as refusal:
        SETTINGS[name].check(typed)
    assert refusal.value.param == name


@pytest.mark.parametrize(
    ("name", "stored", "shown"),
    [
        ("messages", ("user: Hi, Al", "assistant: A\nB"), "user: Hi, Al\nassistant: A\nB"),
        ("messages", ("user: Say user: twice",), '["user: Say user: twice"]'),
        ("oidc_users", ("Jane Doe", "kim"), "Jane Doe, kim"),
        ("oidc_users", ("Doe, Jane",), '["Doe, Jane"]'),
        ("tensor_split", (0.75, 0.25), "0.75, 0.25"),
        ("stop", ("\n",), '["\\n"]'),
    ],
)
def test_a_page_shows_a_list_as_it_would_be_typed(name, stored, shown):
    assert _field(SETTINGS[name], stored).value == shown
    assert SETTINGS[name].check(shown) == stored


@settings(max_examples=30)
@given(st.from_regex(r"[-\d.,;e ]{0,9}(gb|h|%|://|\[|@|.)?[-\d.,;e ]{0,6}", fullmatch=True))
def test_no_refusal_speaks_to_programmers(typed):
    for setting in SETTINGS.values():
        try:
            setting.check(typed)
        except InvalidRequestError as error:
            assert not any(it in error.message for it in ("Expected", "regex", "literal", "enum"))


def test_a_refused_secret_is_not_repeated():
    with pytest.raises(InvalidRequestError) as refusal:
        SETTINGS["oidc_client_secret"].check(["hunter2"])
    assert "hunter2" not in refusal.value.message


def test_what_the_first_release_stored_still_opens_and_is_restored():
    stored = {"allowed_hosts": ("a.org;", "b.org"), "oidc_issuer": "not a url"}
    assert appliance.Config(**stored).allowed_hosts == ("a.org;", "b.org")
    stored |= {"keep_alive": "1.000"}
    assert model.ModelSettings.of(stored).residency.keep_alive == "1.000"
    assert apply_changes(GROUPS, stored, {"max_tools": "7"}) == stored | {"max_tools": 7}
    assert apply_changes(GROUPS, {}, stored, from_backup=True) == stored
