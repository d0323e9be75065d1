"""`rockling run`."""

import select
import sys
from contextlib import suppress

import click

from appliance.cli import rockling
from appliance.cli.client import Client, segment
from appliance.cli.output import plain, say
from appliance.core.errors import InvalidRequestError, RocklingError

_PIPE_SECONDS = 2


class Conversation:
    def __init__(self, client: Client, model: str) -> None:
        self.messages: list[dict[str, str]] = []
        self._client = client
        self._model = model
        # A base model, which has no chat template, is better at continuing the text as it is.
        entry = client.ask("GET", f"/v1/models/{segment(model)}", dict[str, object])
        self._chats = entry["kind"] != "completion"

    def answer(self, prompt: str) -> None:
        messages, reply = [*self.messages, {"role": "user", "content": prompt}], ""
        try:
            for event in self._client.complete(self._model, messages if self._chats else prompt):
                choice = event["choices"][0]
                text = choice["delta"].get("content", "") if self._chats else choice["text"]
                click.echo(plain(text), nl=False)
                reply += text
        finally:
            if reply:
                click.echo()
                self.messages = [*messages, {"role": "assistant", "content": reply}]


@rockling.command()
@click.argument("name")
@click.argument("words", metavar="[PROMPT]", nargs=-1)
def run(name: str, words: tuple[str, ...]) -> None:
    """Get one answer, or chat. Piped text goes before PROMPT."""
    conversation = Conversation(Client(), name)
    if not words and sys.stdin.isatty():
        _chat(conversation)
        return
    prompt = "\n\n".join(filter(None, (_piped_text(wait=not words), " ".join(words))))
    if not prompt.strip():
        raise InvalidRequestError(f'The prompt is empty. Try: rockling run {name} "Hello"')
    conversation.answer(prompt)


def _piped_text(*, wait: bool) -> str:
    # A script or a service may pass on a pipe that nobody will ever write to.
    if sys.stdin.isatty() or not (wait or select.select([sys.stdin], [], [], _PIPE_SECONDS)[0]):
        return ""
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()


def _chat(conversation: Conversation) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 - gives input() its line editing
    say("Ctrl-C stops an answer, /clear forgets the conversation, and /bye or Ctrl-D ends it.")
    while True:
        try:
            line = input(">>> ").strip()
            if line.lower() == "/bye":
                return
            if line.lower() == "/clear":
                conversation.messages = []
            elif line:
                conversation.answer(line)
        except EOFError:
            click.echo()
            return
        except KeyboardInterrupt:
            click.echo()
        except RocklingError as error:
            say(f"Error: {error.message}", err=True)
