"""Writing text: a request's prompts become a worker's jobs, and the jobs' outputs a reply."""

from typing import NamedTuple

from msgspec.structs import replace

from appliance.chat.parser.decoder import Decoder
from appliance.chat.renderer.client import Renderer
from appliance.chat.tool_names import under_own_name
from appliance.core.errors import BadModelError
from appliance.core.events import Event, Finish, Text, ToolCallEvent
from appliance.core.request import Chat, Request, ToolCall
from appliance.engines.protocol import Adapter, Generate
from appliance.engines.tasks import GENERATE
from appliance.home_assistant.assist import Assist
from appliance.models.model import Model
from appliance.models.names import normalise, parse_reference
from appliance.serving.admission import admit, likely_unread, needs_of, skipped_tools
from appliance.serving.forward import forward
from appliance.serving.known_house import KnownHouse
from appliance.serving.prompt_cache import CacheManager
from appliance.serving.prompting import PreparedPrompt, Prompter, as_shown
from appliance.serving.recorder import Recorder
from appliance.serving.reply import Reply
from appliance.serving.tracker import RequestStats
from appliance.serving.work import MalformedReplyError, Work
from appliance.settings.appliance import Config
from appliance.settings.model import Sampling
from appliance.workers.lease import Lease

# Any colder, and a second try would repeat the first.
_RETRY_TEMPERATURE = 0.6


class Learners(NamedTuple):
    """What gets to know an app's system prompt."""

    cache: CacheManager
    house: KnownHouse


class Generation(Work[Reply]):
    task = GENERATE

    def __init__(
        self, request: Request, stats: RequestStats, renderer: Renderer, learners: Learners | None
    ) -> None:
        super().__init__(request.model, stats, keep_alive=request.keep_alive, seats=request.choices)
        self.unread = sum(map(likely_unread, request.prompts))
        self._request = request
        self._renderer = renderer
        self._learners = learners
        self._max_pixels = 0
        self._adapter: Adapter | None = None
        self._assist: Assist | None = None
        self._was_stuck = False
        if isinstance(chat := request.prompts[0], Chat) and chat.tool_choice != "none":
            stats.tools_offered = [tool.name for tool in chat.tools]
            stats.tool_results = [call.name for call in chat.answered_calls]

    def record(self, recorder: Recorder) -> None:
        if self._learners:  # Or it is Rockling's own.
            self.stats.transcript = recorder.take(self.stats.id, self._request.prompts[0])

    async def admit(self, model: Model, config: Config) -> None:
        admit(self._request, model, config)
        self.needs = needs_of(self._request, model)
        if skipped := skipped_tools(self._request.prompts[0]):
            self.stats.notices["skipped-tools"] = skipped
        self._assist = await Assist.recognise(self._request)
        if not model.remote:
            self._max_pixels = config.max_image_megapixels * 10**6
            self._adapter = _adapter(model, self.model)
            if isinstance(self._request.prompts[0], Chat):
                await self._renderer.wake()

    async def start(self, lease: Lease, attempt: int) -> Reply:
        if lease.model.remote:
            reply = await forward(self._request, lease, self.stats)
        else:
            reply = await self._start_here(lease, attempt)
        reply.revise_call = self._revised
        return reply

    def _revised(self, call: ToolCall) -> ToolCall:
        if isinstance(chat := self._request.prompts[0], Chat):
            call = under_own_name(call, chat.tools)
        revised = self._assist.revised(call) if self._assist else call
        self.stats.dropped_arguments |= call.arguments.keys() - revised.arguments.keys()
        self.stats.tools_called.append(revised.name)
        return revised

    async def _start_here(self, lease: Lease, attempt: int) -> Reply:
        model = lease.model
        request = as_shown(self._request, self._assist, model, words_only=self._was_stuck)
        prompter = Prompter(self._renderer, request, lease, self.stats)
        prompts = [await prompter.prepare(prompt) for prompt in request.prompts]
        choices = [prompt for prompt in prompts for _ in range(request.n)]
        settings = model.settings.replying
        settings = replace(settings, stop=(*settings.stop, *request.stop))
        jobs, decoders, skip = lease.jobs(len(choices)), [], request.skip_special_tokens
        for index, (job, prompt) in enumerate(zip(jobs.ids, choices, strict=True)):
            sampling = self._sampling(model, index % request.n, 0 if prompt.grammar else attempt)
            await jobs.send(self._job(job, model, prompt, sampling))
            decoders.append(Decoder(index, settings, prompt.reply_format, skip_special_tokens=skip))
        reply = Reply(request, decoders, jobs, self.stats)
        await reply.accepted()
        if fault := await self._fault(choices, reply):
            raise MalformedReplyError(fault)
        assist = self._assist if not attempt else None
        if assist and assist.has_results and assist.is_stuck(await reply.first_words()):
            self._was_stuck = True
            reply.abandon()
            raise MalformedReplyError("it only repeats what has been said")
        return reply

    def finish(self, model: Model) -> None:
        if not self._learners:
            return
        request = replace(self._request, model=self.stats.notices.get("failover", self.model))
        owners_text = None
        if assist := self._assist:
            self._learners.house.learn(assist.house, model.name)
            request = replace(request, prompts=[assist.shared_start])
            owners_text = len(assist.fixed_text)
        if not model.remote:
            self._learners.cache.note(request, model, self.stats, owners_text)

    def _sampling(self, model: Model, repeat: int, attempt: int) -> Sampling:
        sampling = replace(model.settings.sampling, **self._request.sampling)
        if attempt:
            sampling = replace(sampling, temperature=max(sampling.temperature, _RETRY_TEMPERATURE))
        if sampling.seed == -1:
            return sampling
        # One seed would make all choices, and all tries, the same.
        return replace(sampling, seed=(sampling.seed + repeat + attempt * self._request.n) % 2**32)

    def _job(self, job: int, model: Model, prompt: PreparedPrompt, sampling: Sampling) -> Generate:
        request, settings = self._request, model.settings.replying
        trims = settings.overflow == "trim" and not isinstance(request.prompts[0], Chat)
        return Generate(
            job=job,
            prompt=prompt.prompt,
            preamble=prompt.preamble,
            images=prompt.images,
            max_pixels=self._max_pixels,
            grammar=prompt.grammar,
            keep=request.n_keep if trims else None,
            sampling=sampling,
            max_tokens=settings.max_tokens if request.max_tokens is None else request.max_tokens,
            logit_bias=request.logit_bias,
            ignore_eos=request.ignore_eos,
            echo=request.echo,
            logprobs=request.logprobs,
            adapter=self._adapter,
            priority=self.stats.priority,
        )

    async def _fault(self, choices: list[PreparedPrompt], reply: Reply) -> str | None:
        """A reply that no grammar holds is kept back for as long as trying again can help."""
        first = choices[0]
        if first.to_check:
            events = await reply.preview()
            return reply.fault or await self._check_form(choices, events)
        if first.reply_format.family and not first.grammar:
            await reply.first_words()
        return reply.fault

    async def _check_form(self, choices: list[PreparedPrompt], events: list[Event]) -> str | None:
        for index, prompt in enumerate(choices):
            own = [event for event in events if event.choice == index]
            if not prompt.to_check or Finish(index, "length") in own:
                continue
            text = "".join(event.text for event in own if isinstance(event, Text))
            calls = [event.call for event in own if isinstance(event, ToolCallEvent)]
            if fault := await self._renderer.check(prompt.to_check, text, calls):
                return fault
        return None


def _adapter(model: Model, name: str) -> Adapter | None:
    reference = parse_reference(name)
    if reference.adapter is None and not model.default_adapter:
        return None
    if reference.adapter is None and model.adapter_problem:
        raise BadModelError(model.adapter_problem, param="model")
    named = model.default_adapter if reference.adapter is None else reference.adapter
    file = model.adapter(normalise(named))
    if file.problem:
        raise BadModelError(file.problem, param="model")
    scale = file.scale if reference.scale is None else reference.scale
    return Adapter(str(file.path), file.stamp, scale)
