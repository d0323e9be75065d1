"""One request's way from its prompt to the end of its reply."""

from collections.abc import Iterator
from itertools import takewhile

from appliance.core.events import Token
from appliance.engines.llamacpp import image_tokens
from appliance.engines.llamacpp.drafting import Drafter
from appliance.engines.llamacpp.kv_cache import CacheMarks
from appliance.engines.llamacpp.model import Chunk, LlamaModel
from appliance.engines.llamacpp.prompt import Prompt
from appliance.engines.llamacpp.sampler import Sampler
from appliance.engines.logprobs import scored
from appliance.engines.priority import JobRank, work_left
from appliance.engines.prompt_cache.replies import ReplyHistory
from appliance.engines.protocol import Echoed, EngineOutput, Finished, Generate, Sampled


class GenerationJob:
    def __init__(self, command: Generate, prompt: Prompt, limit: int, model: LlamaModel) -> None:
        self.command = command
        self.tokens = list(prompt.tokens)  # The prompt and the reply so far.
        self.prompt_length = len(prompt.tokens)
        self.tiles = prompt.tiles
        self.marks = CacheMarks()
        self.generated = 0
        self.started = False
        self.rank = JobRank(command.priority, 0)
        # Cleared once being preempted has cost it work, which could otherwise go on for ever.
        self.preemptible = True
        self.computed = 0  # Tokens read, as far as is known while it waits.
        self._limit = limit
        self._grammar = None
        if command.grammar:  # A plain chat goes without llguidance.
            from appliance.engines.llamacpp.grammar import GrammarState

            self._grammar = GrammarState(command.grammar, model.vocabulary)
        self._model = model
        self._vocabulary = model.vocabulary
        text = list(filter(image_tokens.is_text, self.tokens))
        self._sampler = Sampler(command, text, limit, model.vocabulary)
        self._echoed: list[Token] = []
        self._drafter = Drafter()
        self._drafted_from_text = False
        self._last_generated = 0  # The token that was last sampled, and those forced after it.
        self._ending = None if limit else Finished(command.job, "length")
        # What the grammar begins with is read with the prompt, and reported after it.
        self._forced_start = [] if command.echo else list(self._append_forced())

    @property
    def scores_prompt(self) -> bool:
        return self.command.echo and self.command.logprobs is not None and not self.generated

    @property
    def is_routine(self) -> bool:
        """Whether it may share in the history. With a seed, a reply must not depend on others."""
        return self.command.sampling.seed == -1 and not self.tiles

    @property
    def reusable(self) -> list[int]:
        """The last token always goes through the model, for its logits."""
        return [] if self.scores_prompt else self.tokens[:-1]

    @property
    def decoding(self) -> bool:
        """False also for a reply that has to read its text again, after it was swapped out."""
        return len(self.tokens) - self.computed <= self._last_generated

    def set_computed(self, computed: int) -> None:
        self.computed = computed
        self.rank.work = work_left(len(self.tokens) - computed, self.generated)

    def unread(self) -> list[int]:
        """The text that the next step may take."""
        for start in self.tiles:
            if start >= self.computed:
                return self.tokens[self.computed : start]
        sampling, tokens = self.command.sampling, self.tokens[self.computed :]
        # Rounding depends on the batch. Asked again, a prompt is cached up to its last token, so
        # a reply that is meant to be repeatable reads that token alone the first time too.
        repeatable = sampling.seed != -1 or not sampling.temperature
        return tokens[:-1] if repeatable and not self._last_generated and tokens[1:] else tokens

    def draft(self, room: int, history: ReplyHistory) -> list[int]:
        """What may come next: what earlier replies suggest, or else the text so far."""
        room = max(0, min(room, self._limit - self.generated - 1))
        has_history = self.is_routine and self.marks.repeated and not self.scores_prompt
        draft = history.draft(self.tokens) if has_history else []
        self._drafted_from_text = self.decoding and not draft
        return (self._drafter.draft(self.tokens) if self._drafted_from_text else draft)[:room]

    def advance(self, chunk: Chunk, first_row: int) -> Iterator[EngineOutput]:
        """Go on from the logits of `chunk`. Then `computed` leaves out a draft's wrong part."""
        start, known = self.computed, len(self.tokens)
        self.set_computed(min(start + len(chunk.tokens), known))
        if self.scores_prompt:
            self._score_prompt(chunk, first_row)
        if self.computed < known:
            return
        if self.command.echo and not self.generated:
            yield Echoed(self.command.job, self._vocabulary.decode(self.tokens), self._echoed)
        yield from self._forced_start
        self._forced_start = []
        draft = chunk.tokens[known - start :]
        while not self._ending and self.computed == len(self.tokens):
            yield from self._sample(first_row + self.computed - start - 1)
            pairs = zip(self.tokens[known:], draft, strict=False)
            self.set_computed(known + len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))))
        if draft and self._drafted_from_text:
            self._drafter.learn(len(draft), self.computed - known)
        if self._ending:
            yield self._ending

    def _sample(self, row: int) -> Iterator[Sampled]:
        grammar, before = self._grammar, self.generated
        if grammar:
            token = self._sampler.sample_within(grammar, self._model.logits(row))
        else:
            token = self._sampler.sample(self._model, row)
        # Where a grammar cannot end, an end token is one that it spells out.
        if token in self._vocabulary.ends and (not grammar or grammar.may_end):
            self._ending = Finished(self.command.job, "stop")
            return
        yield self._append(token, self._describe(token, row, self.command.logprobs))
        yield from self._append_forced()
        self._last_generated = self.generated - before

    def _append_forced(self) -> Iterator[Sampled]:
        # A token's log-probability takes a step of its own, even if there is no choice.
        if self._grammar and not self._ending and self.command.logprobs is None:
            for token in self._grammar.forced()[: self._limit - self.generated]:
                self._sampler.accept(token)
                yield self._append(token, self._vocabulary.describe(token))

    def _append(self, token: int, described: Token) -> Sampled:
        job, grammar = self.command.job, self._grammar
        if grammar:
            grammar.advance(token)
        self.tokens.append(token)
        self.generated += 1
        if grammar and grammar.complete:
            self._ending = Finished(job, "stop", by_grammar=True)
        elif self.generated == self._limit:
            self._ending = Finished(job, "length")
        return Sampled(job, described)

    def _score_prompt(self, chunk: Chunk, first_row: int) -> None:
        if chunk.position == 0:  # Nothing predicts the first token.
            self._echoed = [self._vocabulary.describe(self.tokens[0])]
        following = self.tokens[chunk.position + 1 :][: len(chunk.tokens)]
        for row, token in enumerate(following, first_row):
            self._echoed.append(self._describe(token, row, self.command.logprobs))

    def _describe(self, token: int, row: int, alternatives: int | None) -> Token:
        if alternatives is None:
            return self._vocabulary.describe(token)
        return scored(token, self._model.logits(row), alternatives, self._vocabulary)
