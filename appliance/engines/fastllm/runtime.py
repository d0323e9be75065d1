"""Where fastllm's library is. Nothing here loads it, so any process may ask."""

from pathlib import Path

from appliance.core.home import Home


def path() -> Path:
    return Home.from_environment().runtimes / "fastllm" / "libfastllm_tools.so"


def stamp() -> str:
    """Tells a replaced library from the one before it. Empty if there is none."""
    try:
        status = path().stat()
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"


def unavailable_reason() -> str | None:
    return (
        None if stamp() else "its library is not installed; run `rockling engine install fastllm`"
    )
