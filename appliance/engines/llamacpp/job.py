"""One request's way from its prompt to the end of its reply."""

from collections.abc import Iterator

from appliance.engines.llamacpp import cells
from appliance.engines.llamacpp.grammar import Form
from appliance.engines.llamacpp.model import Chunk, Model
from appliance.engines.llamacpp.prompt import Prompt
from appliance.engines.llamacpp.sampler import Sampler, scored
from appliance.engines.llamacpp.vocabulary import Vocabulary
from appliance.engines.protocol import Echoed, Finished, Generate, Report, Sampled
from appliance.events import Token


class Job:
    def __init__(
        self,
        order: Generate,
        prompt: Prompt,
        limit: int,
        form: Form | None,
        model: Model,
        vocabulary: Vocabulary,
    ) -> None:
        self.order = order
        self.tokens = list(prompt.tokens)  # The prompt and the reply so far.
        self.tiles = prompt.tiles
        self.written = 0
        self.started = False
        self._limit = limit
        self._form = form
        self._model = model
        self._vocabulary = vocabulary
        self._sampler = Sampler(order, list(filter(cells.is_text, self.tokens)), limit, vocabulary)
        self._echoed: list[Token] = []

    @property
    def scores_prompt(self) -> bool:
        return self.order.echo and self.order.logprobs is not None and not self.written

    def unread(self, done: int) -> list[int]:
        """The text that the next step may take, given that `done` tokens have been read."""
        for start in self.tiles:
            if start >= done:
                return self.tokens[done:start]
        sampling, tokens = self.order.sampling, self.tokens[done:]
        # Rounding depends on the batch. Asked again, a prompt is cached up to its last token, so
        # a reply that is meant to be repeatable reads that token alone the first time too.
        repeatable = sampling.seed != -1 or not sampling.temperature
        return tokens[:-1] if repeatable and len(tokens) > 1 else tokens

    def advance(self, chunk: Chunk, first_row: int, done: int) -> Iterator[Report]:
        """Go on from the logits of `chunk`, which brought the tokens read up to `done`."""
        if self.scores_prompt:
            self._score_prompt(chunk, first_row)
        if done < len(self.tokens):
            return
        if self.order.echo and not self.written:
            yield Echoed(self.order.job, self._vocabulary.decode(self.tokens), self._echoed)
        if self._limit:
            yield from self._write(first_row + len(chunk.tokens) - 1)
        else:
            yield Finished(self.order.job, "length")

    def _write(self, row: int) -> Iterator[Report]:
        job, form = self.order.job, self._form
        if form:
            token = self._sampler.sample_within(form, self._model.logits(row))
        else:
            token = self._sampler.sample(self._model, row)
        # Where a form cannot end, an end token is one that its grammar spells out.
        if token in self._vocabulary.ends and (not form or form.may_end):
            yield Finished(job, "stop")
            return
        if form:
            form.advance(token)
        self.tokens.append(token)
        self.written += 1
        yield Sampled(job, self._describe(token, row, self.order.logprobs))
        if form and form.complete:
            yield Finished(job, "stop", by_grammar=True)
        elif self.written == self._limit:
            yield Finished(job, "length")

    def _score_prompt(self, chunk: Chunk, first_row: int) -> None:
        if chunk.position == 0:  # Nothing predicts the first token.
            self._echoed = [self._describe(self.tokens[0], first_row, None)]
        following = self.tokens[chunk.position + 1 :][: len(chunk.tokens)]
        for row, token in enumerate(following, first_row):
            self._echoed.append(self._describe(token, row, self.order.logprobs))

    def _describe(self, token: int, row: int, alternatives: int | None) -> Token:
        if alternatives is None:
            return Token(self._vocabulary.piece(token), token in self._vocabulary.controls)
        return scored(token, self._model.logits(row), alternatives, self._vocabulary)
