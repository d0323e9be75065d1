"""Why a figure is missing."""


class BenchError(Exception):
    """Something went wrong, so there is no figure to trust."""

    verdict = "failed"


class RefusedError(BenchError):
    """The server answered with a 4xx: it does not do this kind of work."""

    verdict = "refused"


class UnavailableError(BenchError):
    """The measurement needs something that cannot be had here."""

    verdict = "not measured"
