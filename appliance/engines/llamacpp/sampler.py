"""Choosing the next token, and saying how likely it was."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.engines.llamacpp.model import LlamaModel
from appliance.engines.llamacpp.vocabulary import LlamaVocabulary
from appliance.engines.protocol import Generate
from appliance.settings.model import Sampling

if TYPE_CHECKING:
    from appliance.engines.llamacpp.grammar import GrammarState

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_MIROSTAT_CANDIDATES = 100
# Any colder, and dividing the logits by the temperature would overflow.
_GREEDY_BELOW = 1e-6


class Sampler:
    def __init__(
        self, command: Generate, prompt: list[int], limit: int, vocabulary: LlamaVocabulary
    ):
        sampling = command.sampling
        self._banned = [*vocabulary.suppressed, *(vocabulary.ends if command.ignore_eos else ())]
        adjustments = list(_penalties(sampling, prompt, limit, vocabulary.size))
        self._greedy = (
            sampling.temperature < _GREEDY_BELOW and not adjustments and not command.logit_bias
        )
        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        weakref.finalize(self, llama.llama_sampler_free, self._chain)
        biases = command.logit_bias | dict.fromkeys(self._banned, -math.inf)
        table = (llama.llama_logit_bias * len(biases))(*biases.items())
        biasing = llama.llama_sampler_init_logit_bias(vocabulary.size, len(biases), table)
        for stage in (biasing, *adjustments, *_selection_stages(sampling, vocabulary.size)):
            llama.llama_sampler_chain_add(self._chain, stage)

    def sample(self, model: LlamaModel, row: int) -> int:
        if self._greedy:  # Spares the chain its copy of all the logits.
            token = int(model.logits(row).argmax())
            if token not in self._banned:
                return token
        return int(llama.llama_sampler_sample(self._chain, model.context, row))

    def sample_within(self, grammar: GrammarState, logits: NDArray[np.float32]) -> int:
        allowed = grammar.allowed()
        while not grammar.fits(token := self._choose(allowed, logits)):
            allowed[token] = False
        self.accept(token)
        return token

    def accept(self, token: int) -> None:
        """Count a token for the penalties."""
        llama.llama_sampler_accept(self._chain, token)

    def _choose(self, allowed: NDArray[np.bool_], logits: NDArray[np.float32]) -> int:
        wanted = allowed.copy()
        wanted[self._banned] = False
        ids = np.flatnonzero(wanted)
        if not ids.size:  # The grammar outranks a ban.
            return int(np.where(allowed, logits, -np.inf).argmax())
        if self._greedy or ids.size == 1:
            return int(ids[logits[ids].argmax()])
        candidates = np.zeros(ids.size, _CANDIDATE)
        candidates["id"], candidates["logit"] = ids, logits[ids]
        data = candidates.ctypes.data_as(llama.llama_token_data_p)
        array = llama.llama_token_data_array(data, ids.size, -1, False)
        llama.llama_sampler_apply(self._chain, ctypes.byref(array))
        return int(array.data[array.selected].id)


def _penalties(
    sampling: Sampling, prompt: list[int], limit: int, size: int
) -> Iterator[llama.llama_sampler_p]:
    """The repeat penalty looks back into the prompt; OpenAI's two count only the reply."""
    longest = len(prompt) + limit
    window = longest if sampling.repeat_last_n < 0 else min(sampling.repeat_last_n, longest)
    if window and sampling.repeat_penalty != 1:
        repeats = llama.llama_sampler_init_penalties(size, window, sampling.repeat_penalty, 0, 0)
        for token in prompt[-window:]:
            llama.llama_sampler_accept(repeats, token)
        yield repeats
    if sampling.frequency_penalty or sampling.presence_penalty:
        yield llama.llama_sampler_init_penalties(
            size, limit, 1, sampling.frequency_penalty, sampling.presence_penalty
        )


def _selection_stages(sampling: Sampling, size: int) -> Iterator[llama.llama_sampler_p]:
    if sampling.temperature < _GREEDY_BELOW:
        yield llama.llama_sampler_init_greedy()
        return
    fresh = llama.LLAMA_DEFAULT_SEED
    seed = fresh if sampling.seed == -1 else sampling.seed % fresh
    tau, eta = sampling.mirostat_tau, sampling.mirostat_eta
    if not sampling.mirostat:
        yield llama.llama_sampler_init_top_k(sampling.top_k)
        yield llama.llama_sampler_init_typical(sampling.typical_p, 1)
        yield llama.llama_sampler_init_top_p(sampling.top_p, 1)
        yield llama.llama_sampler_init_min_p(sampling.min_p, 1)
    yield llama.llama_sampler_init_temp(sampling.temperature)
    if sampling.mirostat == 1:
        yield llama.llama_sampler_init_mirostat(size, seed, tau, eta, _MIROSTAT_CANDIDATES)
    elif sampling.mirostat == 2:
        yield llama.llama_sampler_init_mirostat_v2(seed, tau, eta)
    else:
        yield llama.llama_sampler_init_dist(seed)
