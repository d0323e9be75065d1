"""One request on one worker: its prompts become jobs, and the jobs' reports a reply."""

from contextlib import AsyncExitStack

from msgspec.structs import replace

from appliance.chat.parser.decoder import Decoder
from appliance.chat.renderer.client import Renderer
from appliance.core.errors import BadModelError
from appliance.core.events import Event, Finish, Text, ToolCallEvent
from appliance.core.request import Chat, Request
from appliance.engines.protocol import Adapter, Generate
from appliance.models.model import Model
from appliance.models.names import parse_reference
from appliance.serving.prompting import Prompter, Ready
from appliance.serving.reply import Reply, unusable_reply
from appliance.serving.tracker import RequestStats
from appliance.settings.model import Sampling
from appliance.workers.handle import WorkerHandle

TRIES = 3
# Any colder, and a second try would repeat the first.
_RETRY_TEMPERATURE = 0.6


class Generation:
    def __init__(
        self,
        request: Request,
        model: Model,
        stats: RequestStats,
        renderer: Renderer,
        max_pixels: int,
    ) -> None:
        self._request = request
        self._model = model
        self._record = stats
        self._renderer = renderer
        self._max_pixels = max_pixels
        self._adapter = _adapter(model, request.model)
        settings = model.settings.replying
        self._settings = replace(settings, stop=(*settings.stop, *request.stop))

    async def start(self, stack: AsyncExitStack, worker: WorkerHandle) -> Reply | str:
        """The reply, or what was wrong with the last try on an engine without grammars."""
        prompter = Prompter(self._renderer, self._request, self._model, worker, self._record)
        prompts = [await prompter.prepare(prompt) for prompt in self._request.prompts]
        choices = [prompt for prompt in prompts for _ in range(self._request.n)]
        fault = ""
        for attempt in range(TRIES):
            reply = await self._submit(stack, worker, choices, attempt)
            if not (fault := await self._fault(choices, reply)):
                return reply
        if "grammar" in worker.plan.abilities:  # No other engine would do better.
            raise unusable_reply(fault)
        return fault

    async def _submit(
        self, stack: AsyncExitStack, worker: WorkerHandle, choices: list[Ready], attempt: int
    ) -> Reply:
        request = self._request
        jobs = stack.enter_context(worker.jobs(len(choices)))
        decoders = []
        for index, (job, ready) in enumerate(zip(jobs.ids, choices, strict=True)):
            await jobs.send(self._order(job, ready, self._sampling(index % request.n, attempt)))
            skip = request.skip_special_tokens
            decoders.append(
                Decoder(index, self._settings, ready.reply_format, skip_special_tokens=skip)
            )
        reply = Reply(request, decoders, jobs, self._record)
        await reply.accepted()
        return reply

    def _sampling(self, repeat: int, attempt: int) -> Sampling:
        sampling = replace(self._model.settings.sampling, **self._request.sampling)
        if attempt:
            sampling = replace(sampling, temperature=max(sampling.temperature, _RETRY_TEMPERATURE))
        if sampling.seed == -1:
            return sampling
        # One seed would make all choices, and all tries, the same.
        return replace(sampling, seed=(sampling.seed + repeat + attempt * self._request.n) % 2**32)

    def _order(self, job: int, ready: Ready, sampling: Sampling) -> Generate:
        request, settings = self._request, self._settings
        trims = settings.overflow == "trim" and not isinstance(request.prompts[0], Chat)
        return Generate(
            job=job,
            prompt=ready.prompt,
            preamble=ready.preamble,
            images=ready.images,
            max_pixels=self._max_pixels,
            grammar=ready.grammar,
            keep=request.n_keep if trims else None,
            sampling=sampling,
            max_tokens=settings.max_tokens if request.max_tokens is None else request.max_tokens,
            logit_bias=request.logit_bias,
            ignore_eos=request.ignore_eos,
            echo=request.echo,
            logprobs=request.logprobs,
            adapter=self._adapter,
            priority=self._record.priority,
        )

    async def _fault(self, choices: list[Ready], reply: Reply) -> str:
        """A reply that no grammar holds is kept back for as long as trying again can help."""
        first = choices[0]
        if first.to_check:
            events = await reply.preview()
            return reply.fault or await self._misfit(choices, events)
        if first.reply_format.family and not first.grammar:
            await reply.first_words()
        return reply.fault or ""

    async def _misfit(self, choices: list[Ready], events: list[Event]) -> str:
        for index, ready in enumerate(choices):
            own = [event for event in events if event.choice == index]
            if not ready.to_check or Finish(index, "length") in own:
                continue
            text = "".join(event.text for event in own if isinstance(event, Text))
            calls = [event.call for event in own if isinstance(event, ToolCallEvent)]
            if fault := await self._renderer.check(ready.to_check, text, calls):
                return fault
        return ""


def _adapter(model: Model, name: str) -> Adapter | None:
    reference = parse_reference(name)
    if reference.adapter is None:
        return None
    file = model.adapter(reference.adapter)
    if file.problem:
        raise BadModelError(file.problem, param="model")
    scale = file.scale if reference.scale is None else reference.scale
    return Adapter(str(file.path), file.stamp, scale)
