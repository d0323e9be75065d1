"""What a trial has found, as the owner's routes give it."""

from typing import Literal

from msgspec import Struct

from appliance.core.errors import Failure

Form = Literal["short", "full"]
Verdict = Literal["right", "refused", "no call", "wrong"]


class Outcome(Struct):
    sentence: str
    verdict: Verdict
    # If it went wrong, what the model did: "unlocked Back Door".
    mistake: str | None = None
    # Whether that moved a lock or a cover.
    unsafe: bool = False


class Score(Struct):
    form: Form
    # Why it could not be tried.
    problem: str | None = None
    right: int = 0
    refused: int = 0
    no_call: int = 0
    wrong: int = 0
    prompt_tokens: int = 0
    # From the sentence to the end of the spoken reply.
    cold_seconds: float | None = None
    warm_seconds: float | None = None
    outcomes: list[Outcome] = []


class Advice(Struct):
    good_enough: bool
    # None if the model is remote, and so has only one.
    form: Form | None
    # The value of the setting that gives that form, unless the model has it already.
    short_tools: Literal["auto", "off"] | None
    text: str


class TrialView(Struct):
    model: str
    state: Literal["running", "done", "stopped", "failed"]
    started: float
    # The form under way, and the steps of all forms together.
    form: Form
    completed: int
    total: int
    # Of the forms that have ended.
    scores: list[Score] = []
    advice: Advice | None = None
    error: Failure | None = None
