"""One request on a remote model's worker. The server has the template, so it gets the messages."""

from msgspec.structs import asdict, replace

from appliance.chat.families import GENERIC
from appliance.chat.history import paired, prefill
from appliance.chat.parser.decoder import Decoder
from appliance.chat.reply_format import ReplyFormat
from appliance.core.request import Chat, Prompt, Request
from appliance.engines.protocol import RemoteGenerate
from appliance.models.model import Model
from appliance.serving.loop_detection import addressed
from appliance.serving.prompting import with_opening
from appliance.serving.reply import Reply
from appliance.serving.tracker import RequestStats
from appliance.workers.lease import Lease


async def forward(request: Request, lease: Lease, stats: RequestStats) -> Reply:
    """Returns with the first words, so that until then another model can still take over."""
    model, jobs = lease.model, lease.jobs(request.choices)
    settings, chat = model.settings.replying, request.prompts[0]
    continues = isinstance(chat, Chat) and prefill(chat, request.schema) is not None
    reply_format = ReplyFormat(json=request.schema is not None, continues=continues)
    decoders = []
    for index, job in enumerate(jobs.ids):
        single = _single(request, model, *divmod(index, request.n))
        await jobs.send(addressed(RemoteGenerate(job, single), lease.plan, stats.via))
        decoders.append(Decoder(index, settings, reply_format, skip_special_tokens=True))
    reply = Reply(request, decoders, jobs, stats)
    await reply.accepted()
    await reply.first_words()
    return reply


def _single(request: Request, model: Model, number: int, repeat: int) -> Request:
    """One choice. Of the settings, only those that the owner has changed go along."""
    prompt, settings, changed = request.prompts[number], model.settings, model.changed_settings
    sampling = {name: value for name, value in asdict(settings.sampling).items() if name in changed}
    sampling |= request.sampling
    if isinstance(seed := sampling.pop("seed", -1), int) and seed != -1:
        sampling["seed"] = (seed + repeat) % 2**32  # One seed would make all choices the same.
    limit = request.max_tokens
    # Without a limit, OpenAI's text completions end after 16 tokens.
    if limit is None and ("max_tokens" in changed or not isinstance(prompt, Chat)):
        limit = settings.replying.max_tokens
    return replace(
        request,
        prompts=[_completed(prompt, request, model)],
        n=1,
        sampling=sampling,
        max_tokens=limit,
        stop=(*settings.replying.stop, *request.stop),
        keep_alive=None,
    )


def _completed(prompt: Prompt, request: Request, model: Model) -> Prompt:
    if not isinstance(prompt, Chat):
        return prompt
    settings, think = model.settings.replying, prompt.think
    if think is None and "think" in model.changed_settings:
        think = settings.think
    chat = with_opening(prompt, settings, request.schema)
    # OpenAI's API pairs calls and results by id, and Ollama's callers send none.
    return replace(chat, messages=paired(chat.messages, GENERIC), think=think)
