"""Telling when a request has come full circle, by the marks in its `Via` header."""

import hashlib
import re
import secrets

from appliance.core.errors import LoopError
from appliance.engines.protocol import Forward, Forwardable, Job
from appliance.workers.plans import Plan

# New at each start, so that a cloned SD card is another appliance.
_SELF = secrets.token_bytes(16)
_MARK = re.compile(r"\brockling-[0-9a-f]{16}\b")
_MOST_HOPS = 8


def addressed(job: Job, plan: Plan, via: str) -> Job:
    """`job` as the plan's worker takes it."""
    if not plan.load.remote:
        return job
    # One for each model, since a request may well come back for another that runs here.
    mark = f"rockling-{hashlib.blake2s(plan.model.encode(), key=_SELF).hexdigest()[:16]}"
    earlier = _MARK.findall(via)
    if mark in earlier or len(earlier) >= _MOST_HOPS:
        raise LoopError(
            f"The request goes round in a loop: {plan.model} forwards to {plan.load.remote.url}, "
            "which leads back to it. Connect it to the server that has the model itself."
        )
    assert isinstance(job, Forwardable)
    return Forward(job.job, job, ", ".join(f"1.1 {hop}" for hop in (*earlier, mark)))
