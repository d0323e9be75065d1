"""Runs the fuzz tests. Generated input can name any host, so they get a network of their own."""

import resource
import sys

import pytest

from tests.support import namespace

_MOST_MEMORY = 8 * 2**30

namespace.enter()
resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
sys.exit(pytest.main(["-m", "fuzz", "tests/fuzz", *sys.argv[1:]]))
