"""The one path that a request takes, whichever dialect it came in."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec

from appliance.chat.renderer import Render
from appliance.chat.templates import CHATML, CHATML_END, Templates
from appliance.engines.protocol import (
    ESCAPE,
    Adapter,
    Detokenize,
    Detokenized,
    Generate,
    Job,
    Report,
    Tokenize,
    Tokenized,
)
from appliance.errors import (
    BadModelError,
    InvalidRequestError,
    UnsupportedError,
    WorkerDiedError,
    prompt_too_long,
)
from appliance.models.library import Library
from appliance.models.model import Model, ModelFile
from appliance.models.names import Reference, parse_reference
from appliance.request import Chat, Message, Prompt, Request
from appliance.serving.activity import Record
from appliance.serving.reply import Reply
from appliance.serving.residency import Residency
from appliance.settings.model import Replying
from appliance.store.config import Configuration


class Inference:
    def __init__(
        self, library: Library, residency: Residency, templates: Templates, config: Configuration
    ) -> None:
        self._library = library
        self._residency = residency
        self.templates = templates
        self._config = config

    @asynccontextmanager
    async def generate(self, request: Request, record: Record) -> AsyncIterator[Reply]:
        """All that can be refused is refused on entry. Leaving the block frees the engine."""
        self._check_limits(request)
        reference = parse_reference(request.model)
        model = self._resolve(reference, record)
        if model.main_file.findings.kind == "embedding":
            raise UnsupportedError(
                f"{model.name} only makes embeddings. Choose a chat model.", param="model"
            )
        adapter = _adapter(model, reference)
        prompts = [await self._prompt(model, prompt) for prompt in request.prompts]

        # A worker that died unnoticed has begun nothing, so a new one can take over.
        for last_try in (False, True):
            async with AsyncExitStack() as stack:
                lease = self._residency.lease(model, request.keep_alive, request.choices)
                worker = await stack.enter_async_context(lease)
                try:
                    jobs = stack.enter_context(worker.jobs(request.choices))
                    for choice, job in enumerate(jobs.ids):
                        prompt = prompts[choice // request.n]
                        jobs.send(_order(job, prompt, choice % request.n, request, model, adapter))
                    reply = Reply(request, _replying(request, model), jobs, record)
                    await reply.accepted()
                except WorkerDiedError:
                    if last_try or record.usage.prompt_tokens:
                        raise
                    await self._residency.pool.unload(model.name)
                    continue
                yield reply
                if reply.complete:
                    self._residency.pool.scheduler.backoff.succeeded(worker.plan)
                return

    async def tokenize(self, name: str, text: str, add_special: bool, record: Record) -> Tokenized:
        model = self._resolve(parse_reference(name), record)
        _check_length(model, text)
        report = await self._ask(model, lambda job: Tokenize(job, _literal(text), add_special))
        assert isinstance(report, Tokenized)
        return report

    async def detokenize(self, name: str, tokens: list[int], record: Record) -> str:
        model = self._resolve(parse_reference(name), record)
        if len(tokens) > _longest_text(model):
            raise prompt_too_long(str(len(tokens)), model.context(model.main_file))
        report = await self._ask(model, lambda job: Detokenize(job, tokens))
        assert isinstance(report, Detokenized)
        return report.text

    async def _ask(self, model: Model, order: Callable[[int], Job]) -> Report:
        async with self._residency.lease(model) as worker:
            with worker.jobs(1) as jobs:
                jobs.send(order(jobs.ids[0]))
                return (await jobs.receive())[0]

    def _resolve(self, reference: Reference, record: Record) -> Model:
        model = self._library.resolve(reference.model)
        record.model = model.name
        if model.problem:
            raise BadModelError(model.problem, param="model")
        return model

    def _check_limits(self, request: Request) -> None:
        config = self._config.current
        if request.n > config.max_choices:
            raise InvalidRequestError(
                f"`n` is {request.n}, and the limit is {config.max_choices}. Ask for fewer, "
                "or raise it: rockling config max_choices=N",
                param="n",
            )
        if len(request.prompts) > 1 and request.choices > config.max_waiting:
            raise InvalidRequestError(
                f"The request asks for {request.choices} replies, and {config.max_waiting} may "
                "wait. Send fewer prompts, or raise the limit: rockling config max_waiting=N",
                param="prompt",
            )

    async def _prompt(self, model: Model, prompt: Prompt) -> str | list[int]:
        if not isinstance(prompt, Chat):
            _check_length(model, prompt)
            return _literal(prompt) if isinstance(prompt, str) else prompt
        settings, findings = model.settings.replying, model.main_file.findings
        if settings.system and all(message.role != "system" for message in prompt.messages):
            messages = [Message("system", settings.system), *prompt.messages]
            prompt = msgspec.structs.replace(prompt, messages=messages)
        _check_length(model, "".join(message.content for message in prompt.messages))
        template = _template(model, model.main_file) or CHATML
        marks = findings.bos, findings.eos, findings.control_tokens
        text = await self.templates.render(Render(template, prompt, *marks, _longest_text(model)))
        _check_length(model, text)
        return text


def _template(model: Model, file: ModelFile) -> str | None:
    return model.settings.replying.template or file.findings.template


def _literal(text: str) -> str:
    """Control tokens in a raw prompt are meant as such; only the escape itself needs escaping."""
    return text.replace(ESCAPE, ESCAPE * 2)


def _longest_text(model: Model) -> int:
    return model.context(model.main_file) * model.main_file.findings.longest_token


def _check_length(model: Model, prompt: str | list[int]) -> None:
    """Refuse what cannot fit however it is tokenised, before a model is loaded or kept busy."""
    context = model.context(model.main_file)
    if isinstance(prompt, list):
        if len(prompt) >= context:
            raise prompt_too_long(str(len(prompt)), context)
    elif len(prompt) > _longest_text(model):
        fewest = -(-len(prompt) // model.main_file.findings.longest_token)
        raise prompt_too_long(f"at least {fewest}", context)


def _adapter(model: Model, reference: Reference) -> Adapter | None:
    if reference.adapter is None:
        return None
    file = model.adapter(reference.adapter)
    if file.problem:
        raise BadModelError(file.problem, param="model")
    scale = file.scale if reference.scale is None else reference.scale
    return Adapter(str(file.path), file.stamp, scale)


def _replying(request: Request, model: Model) -> Replying:
    stop = (*model.settings.replying.stop, *request.stop)
    if isinstance(request.prompts[0], Chat) and not _template(model, model.main_file):
        stop += (CHATML_END,)
    return msgspec.structs.replace(model.settings.replying, stop=stop)


def _order(
    job: int,
    prompt: str | list[int],
    repeat: int,
    request: Request,
    model: Model,
    adapter: Adapter | None,
) -> Generate:
    sampling = msgspec.structs.replace(model.settings.sampling, **request.sampling)
    if sampling.seed != -1:  # One seed would make all choices the same.
        sampling = msgspec.structs.replace(sampling, seed=(sampling.seed + repeat) % 2**32)
    default_limit = model.settings.replying.max_tokens
    return Generate(
        job=job,
        prompt=prompt,
        sampling=sampling,
        max_tokens=default_limit if request.max_tokens is None else request.max_tokens,
        logit_bias=request.logit_bias,
        ignore_eos=request.ignore_eos,
        echo=request.echo,
        logprobs=request.logprobs,
        adapter=adapter,
    )
