"""What is known of remote models' servers. A forwarder runs whether or not its server does."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from appliance.core.errors import (
    BusyError,
    Failure,
    InvalidRequestError,
    LoopError,
    RemoteError,
    RocklingError,
    UnreachableError,
    UnsupportedError,
    without_relayed,
)
from appliance.engines.protocol import Remote
from appliance.engines.remote import discovery
from appliance.workers.health import Health
from appliance.workers.plans import Plan

# One refusal with a 4xx status is likely the request's fault, or a busy moment.
_TELLING_REFUSALS = 3
# The panel lists the models every other second.
_SECONDS_BETWEEN_PINGS = 10


class _Refusals(NamedTuple):
    last: Failure
    in_a_row: int


class Remotes:
    """Only one that is out of reach is noted in `Health`, and so passed over and probed."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self._refusals: dict[Plan, _Refusals] = {}
        self._unexplained: set[Plan] = set()
        self._pinged: dict[Plan, float] = {}
        self._pings: dict[Plan, asyncio.Task[None]] = {}
        self._trials: dict[Plan, asyncio.Task[None]] = {}

    def fault(self, plan: Plan) -> RocklingError | None:
        """What the next request is likely to hear from the plan's server, if it has one."""
        trouble = self._health.troubles.get(plan)
        if plan.load.remote and trouble and trouble.is_outage:
            return UnreachableError(trouble.error.message)
        refusals = self._refusals.get(plan)
        if refusals and refusals.in_a_row >= _TELLING_REFUSALS:
            return refusals.last.error()
        return None

    def failed(self, plan: Plan, error: BaseException) -> None:
        """An app's request has, after it was sent on."""
        if isinstance(error, RemoteError | LoopError):
            self._refusals[plan] = _Refusals(self.redacted(plan, error), _TELLING_REFUSALS)
        elif isinstance(error, InvalidRequestError | UnsupportedError | BusyError):
            earlier = self._refusals[plan].in_a_row if plan in self._refusals else 0
            self._refusals[plan] = _Refusals(self.redacted(plan, error), earlier + 1)

    def redacted(self, plan: Plan, error: RocklingError) -> Failure:
        """What a server says to an app may quote the prompt, so it is not kept for others."""
        message = without_relayed(error.message)
        if message != error.message:
            self._unexplained.add(plan)
        return Failure(error.code, message, error.param)

    def explain(self) -> list[asyncio.Task[None]]:
        """Asks for those words again, with a trial. One that passes was only that app's fault."""
        due = set(filter(self.fault, self._unexplained))
        self._unexplained -= due
        return [*map(self.try_out, due)]

    def answered(self, plan: Plan) -> None:
        self._refusals.pop(plan, None)
        self._unexplained.discard(plan)

    def is_on_trial(self, plan: Plan) -> bool:
        return plan in self._trials

    def try_out(self, plan: Plan) -> asyncio.Task[None]:
        """Asks for one token, which also has the server load the model."""

        async def ask(remote: Remote) -> None:
            await discovery.try_out(remote)
            self._health.recovered(plan)
            self.answered(plan)

        return self._begin(self._trials, plan, ask)

    def ping(self, plans: Collection[Plan]) -> list[asyncio.Task[None]]:
        """Asks those that have not been asked lately for their list of models."""
        now = time.monotonic()
        last = {plan: self._pinged.get(plan, -math.inf) for plan in plans}
        due = [plan for plan in last if now - last[plan] > _SECONDS_BETWEEN_PINGS]
        self._pinged = last | dict.fromkeys(due, now)
        return [self._begin(self._pings, plan, discovery.ping) for plan in due]

    def keep_only(self, plans: Collection[Plan]) -> None:
        self._refusals = {plan: it for plan, it in self._refusals.items() if plan in plans}
        self._unexplained.intersection_update(plans)
        for plan, task in (*self._pings.items(), *self._trials.items()):
            if plan not in plans:
                task.cancel()

    def _begin(
        self,
        tasks: dict[Plan, asyncio.Task[None]],
        plan: Plan,
        ask: Callable[[Remote], Awaitable[None]],
    ) -> asyncio.Task[None]:
        async def note_answer() -> None:
            assert plan.load.remote
            try:
                await ask(plan.load.remote)
            except UnreachableError as error:
                self._health.note(plan, error)
            except RocklingError as error:
                self._health.recovered(plan)
                self._refusals[plan] = _Refusals(Failure.of(error), _TELLING_REFUSALS)

        if plan not in tasks:
            tasks[plan] = asyncio.create_task(note_answer())
            tasks[plan].add_done_callback(lambda _: tasks.pop(plan))
        return tasks[plan]
