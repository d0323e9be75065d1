"""Governors that follow the load run a model at about half its speed."""

from appliance.board.findings import Situation, Verdict
from appliance.board.governors import FASTEST, Domain, domains
from appliance.board.soc import soc


def check(situation: Situation) -> Verdict | None:
    known = [domain for domain in domains() if domain.governor]
    if not soc() or not known:
        return None
    slow = [domain for domain in known if not domain.fixed]
    if not slow:
        return Verdict("ok", "No governor holds a clock back.")
    if not situation.raise_clocks:
        return _held_back(slow, "`raise_clocks` is off", "Run: rockling config raise_clocks=true")
    if locked := [domain for domain in slow if not domain.writable]:
        files = " ".join(f"/{domain.governor_file}" for domain in locked)
        remedy = f"Let Rockling's user write these files, or write `{FASTEST}` to them: {files}"
        return _held_back(locked, "Rockling may not change governors", remedy)
    if lacking := [domain for domain in slow if not domain.offers_fastest]:
        remedy = "Load it: sudo modprobe -a governor_performance cpufreq_performance"
        return _held_back(lacking, f"The kernel offers no `{FASTEST}` governor", remedy)
    return Verdict("ok", "The clocks are raised while there is work.")


def _held_back(slow: list[Domain], cause: str, remedy: str) -> Verdict:
    governors = ", ".join(f"{domain.name} ({domain.governor})" for domain in slow)
    return Verdict("warning", f"{cause}, which can halve a model's speed: {governors}.", remedy)
