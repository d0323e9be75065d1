"""Writing one reply.

A reply is preempted between two tokens, and later reads its prompt and itself again.
The runtime can also pause a run, but what it then expects as input is not documented.
"""

import math
import time
from functools import partial

import numpy as np

from appliance.core.errors import BadModelError, BadReplyError, RocklingError, prompt_too_long
from appliance.engines import protocol
from appliance.engines.images import decode
from appliance.engines.priority import JobRank, work_left
from appliance.engines.prompt_cache.prefix import common_length
from appliance.engines.rkllm.job import Emit, JobContext, NpuJob
from appliance.engines.rkllm.model import Run
from appliance.engines.rkllm.prompt_cache import Landmarks
from appliance.engines.rkllm.transcript import Transcript
from appliance.engines.rkllm.vision import ImageEmbeddings, VisionEncoder
from appliance.engines.tokenization import ESCAPED, prompt_tokens, reply_limit, split_at_images
from appliance.engines.vocabulary import HfVocabulary

# Its start and end tags, and a BOS token that the runtime may add.
_TOKENS_AROUND_AN_IMAGE = 3
_BYTES_PER_TOKEN = 4
# A reply is not preempted this close to the start of a run, or to its limit.
_FEW_TOKENS = 4
_THINK, _END_OF_THOUGHT = "<think>", "</think>"
_TOKENS_OF_AN_OPENING = 16


class NpuGeneration(NpuJob):
    def __init__(self, command: protocol.Generate, context: JobContext) -> None:
        self._command = command
        self._context = context
        self._pixels: list[np.ndarray] = []
        if command.adapter and not command.adapter.path.lower().endswith(".rkllm"):
            raise BadModelError(
                "That adapter is a GGUF file, and the model runs on the NPU. Use an .rkllm "
                "adapter, or: rockling set MODEL engine=llamacpp"
            )
        prompt: str | list[int]
        self._landmarks = Landmarks()
        if isinstance(command.prompt, str) and (command.images or not context.vocabulary):
            prompt, length = self._as_text(command.prompt)
            self.accepted = protocol.Accepted(command.job, length if context.vocabulary else 0)
        else:
            prompt, dropped = prompt_tokens(command, context.require_vocabulary(), context.window)
            length = len(prompt)
            self.accepted = protocol.Accepted(command.job, length, dropped)
            self._landmarks = _landmarks(command, prompt, context.require_vocabulary())
        # Left to itself, the runtime would drop the start of a full context and carry on.
        limit = reply_limit(command, length, context.window)
        self._transcript = Transcript(context.vocabulary, limit)
        self._run = self._first_run = Run(prompt, length, sampling=command.sampling, limit=limit)
        self._run_began = 0.0
        self._keeps_turn_until: float | None = None
        self.rank = JobRank(command.priority, 0)
        self.update_rank()

    def update_rank(self) -> None:
        unread, prompt = self._run.length, self._run.prompt
        if isinstance(prompt, list):
            unread -= self._context.runtime_cache.known(prompt, self._command.adapter)
        self.rank.work = work_left(unread, len(self._transcript.ids))

    def run_turn(self, emit: Emit) -> None:
        context, command, run = self._context, self._command, self._run
        if not run.limit:
            self.finished = True
            emit(protocol.Started(command.job, 0))
            emit(protocol.Finished(command.job, "length"))
            return
        run.on_token = partial(self._on_output, emit)
        with context.npu.turn():
            if self.finished or self.should_yield:
                return
            if run is self._first_run:
                emit(protocol.Started(command.job, 0))
            self._run_began, self._keeps_turn_until = time.monotonic(), None
            run.adapter = context.model.load_adapter(command.adapter) if command.adapter else None
            if self._pixels:
                self._run_with_images()
            else:
                resumed = run is not self._first_run
                context.runtime_cache.run(run, command.adapter, self._landmarks, resumed=resumed)
        if self.preempted:
            self._run, self.preempted = self._continuation(), False
        elif not self.finished:
            self._check_outcome()
            if self._close_thought(emit):
                self._run = self._continuation()
            else:
                self.finished = True
                emit(self._last_output())

    def _as_text(self, prompt: str) -> tuple[str, int]:
        """The prompt for the runtime's own tokenizer, and its length."""
        context, images = self._context, self._command.images
        stretches = split_at_images(prompt, len(images))
        if context.vocabulary:
            length = sum(len(context.vocabulary.encode(s, add_special=False)) for s in stretches)
        else:  # A guess, good only for bounding the reply. The runtime refuses what cannot fit.
            length = min(
                math.ceil(len(prompt.encode()) / _BYTES_PER_TOKEN), context.window * 7 // 8
            )
        if images:
            # The runtime puts a BOS before text. Gemma 4's tokenizer does not tell that it has one.
            start = (
                context.vocabulary.decode(context.vocabulary.start) if context.vocabulary else ""
            )
            stretches[0] = stretches[0].removeprefix(start or "<bos>")
            if isinstance(context.encoder, RocklingError):
                raise context.encoder
            length += len(images) * (context.encoder.tokens + _TOKENS_AROUND_AN_IMAGE)
            if length < context.window:
                decoded = (decode(image, self._command.max_pixels) for image in images)
                self._pixels = list(map(context.encoder.fit, decoded))
        return "<image>".join(map(_escaped, stretches)), length

    def _run_with_images(self) -> None:
        context, encoder = self._context, self._context.encoder
        assert isinstance(encoder, VisionEncoder)
        embeddings = np.stack([encoder.encode(pixels) for pixels in self._pixels])
        if self.finished:  # Once begun, the reading of a prompt cannot be aborted.
            return
        self._run.images = ImageEmbeddings(embeddings, encoder.size)
        context.runtime_cache.run_uncached(self._run, is_rendered=context.vocabulary is not None)

    def _on_output(self, emit: Emit, text: bytes, token_id: int, whole: bool) -> None:
        if self.finished or self.preempted:
            return
        transcript = self._transcript
        # At an end token or the limit the runtime may stop by itself, which keeps its KV cache.
        ran_on = transcript.ending is not None
        if not ran_on and (token := transcript.feed(text, token_id, whole)):
            emit(protocol.Sampled(self._command.job, token))
        if transcript.runaway:
            print("Ended a reply that did nothing but repeat itself.")
        if ran_on or transcript.runaway or transcript.garbled:
            self.finished = True
            emit(self._last_output())
        self.rank.work = work_left(0, len(transcript.ids))
        if self._keeps_turn_until is None:
            # Once resumed it writes for as long as it had to read, or it could be stalled.
            now, resumed = time.monotonic(), self._run is not self._first_run
            self._keeps_turn_until = now + (now - self._run_began if resumed else 0)
        self.preempted = whole and self.should_yield and self._preemptible()

    def _preemptible(self) -> bool:
        first, transcript = self._first_run, self._transcript
        return (
            isinstance(first.prompt, list)
            and not transcript.ending
            and _FEW_TOKENS <= transcript.room <= self._run.limit - _FEW_TOKENS
            and first.length + len(transcript.ids) + transcript.room <= self._context.window
            and time.monotonic() >= (self._keeps_turn_until or 0)
        )

    def _close_thought(self, emit: Emit) -> bool:
        """1.3.0 is reported to end a run at the end of a thought, and to keep that token back."""
        vocabulary, transcript = self._context.vocabulary, self._transcript
        prompt = self._first_run.prompt
        if transcript.ending or not (vocabulary and isinstance(prompt, list)):
            return False
        opening = vocabulary.decode(prompt[-_TOKENS_OF_AN_OPENING:])
        reply = vocabulary.decode(transcript.ids)
        thinks = opening.rstrip().endswith(_THINK) or reply.lstrip().startswith(_THINK)
        closing = vocabulary.encode(_END_OF_THOUGHT, add_special=False)
        if not thinks or _END_OF_THOUGHT in reply or transcript.room <= len(closing):
            return False
        print("The runtime stopped at the end of a thought, and is asked to go on.")
        for token_id in closing:
            if token := transcript.feed(vocabulary.piece(token_id), token_id, True):
                emit(protocol.Sampled(self._command.job, token))
        return not transcript.ending

    def _continuation(self) -> Run:
        assert isinstance(self._first_run.prompt, list)
        tokens = self._first_run.prompt + self._transcript.ids
        return Run(
            tokens, len(tokens), sampling=self._command.sampling, limit=self._transcript.room
        )

    def _check_outcome(self) -> None:
        run, printed = self._run, self._run.printed.lower()
        if not run.has_output and "greater than max context" in printed:
            raise prompt_too_long(f"over {self._context.window}", self._context.window)
        if "context is not enough" in printed:
            self._transcript.ending = self._transcript.ending or "length"
        elif not self._transcript.ending and (run.failed or run.refused):
            raise self._context.model.explain(run, "write the reply")

    def _last_output(self) -> protocol.EngineOutput:
        job, reason = self._command.job, self._transcript.ending or "stop"
        if self._transcript.garbled:
            error = BadReplyError(
                f"The model writes padding instead of text on RKLLM {self._context.model.version}. "
                "Hold it to another version: rockling set MODEL rkllm_version=V"
            )
            return protocol.Failed.of(job, error)
        first = self._first_run
        if not self.accepted.prompt_tokens:
            return protocol.Finished(job, reason, prompt_tokens=first.prompt_tokens_read or 0)
        return protocol.Finished(job, reason, cached_tokens=first.cached)


def _landmarks(
    command: protocol.Generate, tokens: list[int], vocabulary: HfVocabulary
) -> Landmarks:
    preamble = 0
    if command.preamble and isinstance(command.prompt, str):
        start = vocabulary.encode(command.prompt[: command.preamble], add_special=True)
        preamble = common_length(start[:-1], tokens)  # Its last token may merge with a question.
    after = enumerate(tokens[preamble:-1], preamble + 1)
    turn_ends = [place for place, token in after if token in vocabulary.ends]
    return Landmarks(preamble, max(turn_ends, default=0), is_conversation=len(turn_ends) > 2)


def _escaped(text: str) -> str:
    """For the runtime's own tokenizer, which knows no escape: a zero-width space breaks a mark."""
    text = ESCAPED.sub(lambda match: match[1] + "\u200b" * (match[1] != protocol.ESCAPE), text)
    return text.replace("<image>", "<\u200bimage>").replace("\0", " ")
