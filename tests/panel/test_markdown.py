import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mdurl._encode import encode_cache

from appliance.api.admin.markdown import to_html


@pytest.fixture
def threads_that_switch_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as threads:
        yield threads
    sys.setswitchinterval(usual)


def test_the_first_renderings_may_come_at_once(threads_that_switch_often):
    link = '<p><a href="/zoo" target="_blank" rel="noreferrer">a</a></p>\n'
    for _ in range(1000):
        encode_cache.clear()  # As in a daemon that has just started.
        assert set(threads_that_switch_often.map(to_html, ["[a](/zoo)"] * 4)) == {link}
