"""The renderer. It is a process, since templates and schemas bound neither time nor memory."""

import resource

from appliance.chat.renderer.prompt import allowed_calls, prompt
from appliance.chat.renderer.protocol import Check, Refused, Render
from appliance.chat.reply_format import RenderedPrompt
from appliance.core.channel import Channel
from appliance.core.errors import Failure, InvalidRequestError, RocklingError

MEMORY_LIMIT = 512 * 2**20
TOO_INTRICATE = (
    "A schema in this request is too large, or refers to itself without end. Simplify it."
)


def answer(order: Render | Check) -> RenderedPrompt | str | None:
    if isinstance(order, Check):
        from appliance.chat.renderer.validation import fault  # Slow to load, and rarely needed.

        return fault(order.order.schema, allowed_calls(order.order), order.text, order.calls)
    return prompt(order)


def main() -> None:
    channel: Channel[Render | Check] = Channel(Render | Check)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    channel.send(None)  # Ready: the daemon's clock does not count the start of the process.
    while True:
        order = channel.receive()
        try:
            channel.send(answer(order))
        except RocklingError as error:
            channel.send(Refused(Failure.of(error)))
        except (RecursionError, MemoryError):  # A template's own have been put into words.
            channel.send(Refused(Failure.of(InvalidRequestError(TOO_INTRICATE))))


if __name__ == "__main__":
    main()
