"""The renderer. It is a process, since templates and schemas bound neither time nor memory."""

import resource

from appliance.chat.renderer.prompt import allowed_calls, prompt
from appliance.chat.renderer.protocol import CheckReply, Render, RenderedPrompt
from appliance.core.channel import Channel
from appliance.core.errors import InvalidRequestError

MEMORY_LIMIT = 512 * 2**20


def answer(job: Render | CheckReply) -> RenderedPrompt | str | None:
    try:
        if isinstance(job, Render):
            return prompt(job)
        from appliance.chat.renderer.validation import fault  # Slow to load, and rarely needed.

        return fault(job.render.schema, allowed_calls(job.render), job.text, job.calls)
    except (RecursionError, MemoryError):  # A template's own have been put into words.
        raise InvalidRequestError(
            "A schema in this request is too large, or refers to itself without end. Simplify it."
        ) from None


def main() -> None:
    channel: Channel[Render | CheckReply] = Channel(Render | CheckReply)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    channel.send(None)  # Ready: the daemon's clock does not count the start of the process.
    channel.serve(answer)


if __name__ == "__main__":
    main()
