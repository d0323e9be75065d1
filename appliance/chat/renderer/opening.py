"""How the model's turn opens: with thoughts or past them, and with what the caller has begun."""

from typing import NamedTuple

from appliance.chat.reply_format import ReasoningTags, has_switch, reasoning_tags
from appliance.core.request import Message


class Begun(NamedTuple):
    """The start of the reply, as the caller wrote it. With no answer, it is still thinking."""

    thought: str
    answer: str | None


class Opening(NamedTuple):
    """The prompt, and where it leaves the model."""

    text: str
    tags: ReasoningTags
    thinking: bool = False
    # The mark that the model has yet to write before an answer.
    lead: str = ""


def begun_by(prefill: Message, template: str, *, reasons: bool) -> Begun | None:
    """People also type a thought into the text, tags and all, or an empty one to skip it."""
    tags, text = reasoning_tags(template), prefill.content.lstrip()
    if reasons and text.startswith(tags.opening):
        thought, closed, answer = text.removeprefix(tags.opening).partition(tags.closing)
        return Begun(thought.lstrip(), answer.lstrip() if closed else None)
    thought = prefill.reasoning if reasons else ""
    return Begun(thought, prefill.content or None) if thought or prefill.content else None


def opening_of(
    text: str,
    template: str,
    begun: Begun | None,
    *,
    reasons: bool,
    think: bool,
    constrained: bool,
    may_call: bool,
) -> Opening:
    """`text` is what the template has written. A model that `reasons` may be asked to `think`."""
    tags, tail = reasoning_tags(template), text.rstrip()
    thought, answer = begun or ("", None if think else "")
    is_open = tail.endswith(tags.opening)
    is_off = not think and has_switch(template)
    if tail.endswith(tags.closing) or (not is_open and (is_off or not reasons)):
        return Opening(text + (answer or ""), tags)
    inside = text if is_open else text + tags.opening + tags.gap
    if answer is None:
        if not (is_open or begun or constrained):  # A grammar has to know if thoughts come first.
            return Opening(text, tags)
        return Opening(inside + thought, tags, thinking=True, lead=tags.answer)
    past = f"{inside}{thought.rstrip()}{tags.gap}{tags.closing}{tags.handover}{tags.gap * 2}"
    if may_call and not answer:  # A call does not begin as an answer does.
        return Opening(past, tags, lead=tags.answer)
    return Opening(past + tags.answer + answer, tags)
