"""A request's prompts, made ready for the worker that has been chosen."""

from itertools import takewhile
from typing import NamedTuple, cast

from msgspec.structs import replace

from appliance.chat.history import droppable_turns, prefill, without_oldest_turns
from appliance.chat.renderer.client import Renderer
from appliance.chat.renderer.protocol import Render
from appliance.chat.reply_format import ReplyFormat
from appliance.chat.schemas import Schema
from appliance.chat.short_tools import abridged
from appliance.chat.tool_names import with_plain_names
from appliance.core.request import Chat, Infill, Message, Prompt, Request, Role
from appliance.engines.protocol import ESCAPE, IMAGE, Grammar, Tokenize, Tokenized
from appliance.home_assistant.assist import Assist
from appliance.models.model import Model
from appliance.models.prompt_formats import PromptFormat, prompt_format
from appliance.serving.admission import check_length, longest_text
from appliance.serving.system_prompts import preamble_length
from appliance.serving.tracker import RequestStats
from appliance.serving.work import ask
from appliance.settings.model import Replying
from appliance.workers.lease import Lease

# Trimming leaves this share of the context for the reply, unless the request wants less.
_REPLY_SHARE = 1 / 8
# Only the engine knows an image's size in tokens, and only once it has read the image.
_TOKENS_PER_IMAGE = 1024


class PreparedPrompt(NamedTuple):
    prompt: str | list[int] | Infill
    images: list[bytes]
    grammar: Grammar | None
    reply_format: ReplyFormat
    # Set when the reply has a required form that the engine cannot hold it to.
    to_check: Render | None
    preamble: int = 0


def literal(text: str) -> str:
    """Control tokens in a raw prompt are meant as such, but the protocol's own marks are not."""
    return text.replace(ESCAPE, ESCAPE * 2).replace(IMAGE, ESCAPE + IMAGE)


def as_shown(
    request: Request, assist: Assist | None, model: Model, *, words_only: bool = False
) -> Request:
    """`request` as the model is to read it."""
    short_tools = request.short_tools or model.settings.replying.short_tools
    if assist:
        shown_chat = assist.chat(short=short_tools != "off", words_only=words_only)
        return replace(request, prompts=[shown_chat])
    if short_tools == "on" and isinstance(chat := request.prompts[0], Chat):
        shown = [*map(abridged, chat.tools)]
        return replace(request, prompts=[replace(chat, shown_tools=shown, short_tools=True)])
    return request


def with_opening(chat: Chat, settings: Replying, schema: Schema | None) -> Chat:
    """With the model's system prompt, if it has none, and then the turns that open its chats.

    Only a turn of the caller's own is continued, so that is settled first.
    """
    messages, continues = chat.messages, prefill(chat, schema) is not None
    if settings.system and all(message.role != "system" for message in messages):
        messages = [Message("system", settings.system), *messages]
    system = list(takewhile(lambda message: message.role == "system", messages))
    turns = (turn.partition(": ") for turn in settings.messages)
    opening = [Message(cast(Role, role), text) for role, _, text in turns]
    messages = [*system, *opening, *messages[len(system) :]]
    return replace(chat, messages=messages, continues=continues)


class Prompter:
    def __init__(self, renderer: Renderer, request: Request, lease: Lease, stats: RequestStats):
        self._renderer = renderer
        self._request = request
        self._lease = lease
        self._model = lease.model
        self._settings = lease.model.settings.replying
        self._stats = stats

    async def prepare(self, prompt: Prompt) -> PreparedPrompt:
        if isinstance(prompt, Chat):
            return await self._from_chat(await self._fitted(self._completed(prompt)))
        raw = literal(prompt) if isinstance(prompt, str) else prompt
        if self._request.schema is None:
            return PreparedPrompt(raw, [], None, ReplyFormat(), None)
        job = self._render_job(None)
        form = await self._renderer.render(job)
        to_check = None if job.constrain else job
        return PreparedPrompt(raw, [], form.grammar, form.reply_format, to_check)

    async def text(self, chat: Chat) -> str:
        text = (await self._renderer.render(self._render_job(self._completed(chat)))).text
        check_length(self._model, text)
        return text

    async def count(self, chat: Chat) -> int:
        """Its tokens as it stands, but for those of its images."""
        return await self._count_text(await self.text(chat))

    async def _from_chat(self, chat: Chat) -> PreparedPrompt:
        check_length(self._model, chat)  # What trimming has left may still be megabytes.
        job = self._render_job(chat)
        rendered = await self._renderer.render(job)
        check_length(self._model, rendered.text)
        has_form = self._request.schema is not None or chat.requires_call
        images = [image.data for image in chat.images]
        if sorted(rendered.images) == [*range(len(images))]:  # Or the engine refuses the prompt.
            images = [images[number] for number in rendered.images]
        to_check = job if has_form and not job.constrain else None
        preamble = preamble_length(chat, rendered.text)
        return PreparedPrompt(
            rendered.text, images, rendered.grammar, rendered.reply_format, to_check, preamble
        )

    def _completed(self, chat: Chat) -> Chat:
        """`chat` with the model's settings for whatever it leaves open."""
        chat = with_opening(chat, self._settings, self._request.schema)
        think = self._settings.think if chat.think is None else chat.think
        return with_plain_names(replace(chat, think=think))

    def _render_job(self, chat: Chat | None) -> Render:
        plan, info = self._lease.plan, self._lease.plan.file.info
        if chat and chat.images:  # The renderer needs only their places.
            blank = (
                replace(m, images=[replace(i, data=b"") for i in m.images]) for m in chat.messages
            )
            chat = replace(chat, messages=list(blank))
        chosen = self._settings.template
        usual = prompt_format(info.architecture, info.template, info.control_tokens)
        form = PromptFormat(chosen) if chosen else usual
        return Render(
            template=form.template,
            prompt=chat,
            schema=self._request.schema,
            bos=info.bos,
            eos=info.eos,
            control_tokens=info.control_tokens,
            longest=longest_text(self._model),
            constrain="grammar" in plan.abilities,
            ends=form.ends,
            padded=form.padded,
            names=(self._model.name, self._model.main_file.path.name),
        )

    async def _fitted(self, chat: Chat) -> Chat:
        """Under `overflow=trim`, `chat` without as few of its oldest turns as will do."""
        if self._settings.overflow == "refuse":
            return chat
        self._stats.notices.pop("trimmed", None)  # An earlier worker may have had less room.
        fewest, most = 0, droppable_turns(chat)
        if not most or await self._fits(chat):
            return chat
        while most - fewest > 1:  # Dropping `fewest` is not enough; `most` is, if anything is.
            middle = (fewest + most) // 2
            if await self._fits(without_oldest_turns(chat, middle)):
                most = middle
            else:
                fewest = middle
        self._stats.notices["trimmed"] = f"{most} turns"
        return without_oldest_turns(chat, most)

    async def _fits(self, chat: Chat) -> bool:
        context, longest = self._lease.plan.load.options.context, longest_text(self._model)
        if sum(len(message.content) for message in chat.messages) > longest:
            return False
        for_reply = min(self._request.max_tokens or context, int(context * _REPLY_SHARE))
        room = context - for_reply - _TOKENS_PER_IMAGE * len(chat.images)
        text = (await self._renderer.render(self._render_job(chat))).text
        # A token is at least a byte, which spares short chats the count.
        return len(text.encode()) < room or await self._count_text(text) <= room

    async def _count_text(self, text: str) -> int:
        job = Tokenize(0, text, add_special=True)
        return len((await ask(self._lease, job, Tokenized, self._stats)).tokens)
