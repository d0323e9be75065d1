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

# Fewer may be one request's fault or a bad moment, as may any number within these seconds.
_TELLING_REFUSALS, _HICCUP_SECONDS = 3, 60
# The panel lists the models every other second.
_SECONDS_BETWEEN_PINGS = 10
_REFUSALS = RemoteError, LoopError, InvalidRequestError, UnsupportedError, BusyError


class _Refusals(NamedTuple):
    """Those since the server's last reply."""

    last: Failure
    in_a_row: int
    first_at: float
    last_at: float
    # One of them says enough: it was a loop, or the answer to Rockling's own question.
    is_certain: bool

    def are_telling(self, now: float) -> bool:
        """A burst is forgotten, since it would cost money to ask whether it is over."""
        have_lasted = self.last_at - self.first_at >= _HICCUP_SECONDS
        are_recent = now - self.last_at < _HICCUP_SECONDS
        are_enough = self.in_a_row >= _TELLING_REFUSALS
        return self.is_certain or (are_enough and (have_lasted or are_recent))


class Remotes:
    """Only one that is out of reach is noted in `Health`, and so passed over and probed.

    A server may bill for a trial, so there is none but at the owner's word.
    """

    def __init__(self, health: Health, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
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
        if refusals and refusals.are_telling(self._clock()):
            return refusals.last.error()
        return None

    def failed(self, plan: Plan, error: BaseException) -> None:
        """An app's request has, after it was sent on."""
        if isinstance(error, _REFUSALS):
            is_certain = isinstance(error, LoopError)
            self._count(plan, _without_words(Failure.of(error)), is_certain=is_certain)

    def redacted(self, plan: Plan, error: RocklingError) -> Failure:
        """An outage that an app's request has met, as it may be kept."""
        failure = _without_words(Failure.of(error))
        # One that has spoken has refused: a gateway may list its models, which ends an outage,
        # and yet serve none.
        if failure.message != error.message:
            self._count(plan, failure, is_certain=False)
            self._unexplained.add(plan)
        return failure

    def explain(self) -> list[asyncio.Task[None]]:
        """One that has said why it is out of service may say so again when asked for its models."""
        due, self._unexplained = self._unexplained, set()
        return [self._begin(self._pings, plan, discovery.ping) for plan in due]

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
        now = self._clock()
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

    def _count(self, plan: Plan, failure: Failure, *, is_certain: bool) -> None:
        now = self._clock()
        earlier = self._refusals.get(plan) or _Refusals(failure, 0, now, now, is_certain)
        if failure == _without_words(earlier.last):
            failure = earlier.last  # A trial has brought the words.
        self._refusals[plan] = _Refusals(
            failure, earlier.in_a_row + 1, earlier.first_at, now, is_certain or earlier.is_certain
        )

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
                self._count(plan, Failure.of(error), is_certain=True)

        if plan not in tasks:
            tasks[plan] = asyncio.create_task(note_answer())
            tasks[plan].add_done_callback(lambda _: tasks.pop(plan))
        return tasks[plan]


def _without_words(failure: Failure) -> Failure:
    """What a server says to an app may quote the prompt, so it is not kept for others."""
    if (message := without_relayed(failure.message)) == failure.message:
        return failure
    why = "Its words may quote a prompt, and are not kept. Try the model to hear them."
    return Failure(failure.code, f"{message} {why}", failure.param)
