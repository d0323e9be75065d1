"""The command line: a client of the daemon, except for `serve`."""

import sys

# httpx does without its own command line, which would load rich and Pygments at every start.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
