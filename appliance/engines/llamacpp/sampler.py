"""Choosing the next token, and saying how likely it was."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from appliance.engines.llamacpp.vocabulary import Vocabulary
from appliance.engines.protocol import Generate
from appliance.events import Token
from appliance.settings.model import Sampling

_MIROSTAT_CANDIDATES = 100
# Any colder, and dividing the logits by the temperature would overflow.
_GREEDY_BELOW = 1e-6
# JSON has no infinity; this is the figure that OpenAI gives for an impossible token.
_IMPOSSIBLE = -9999.0


class Sampler:
    def __init__(self, order: Generate, prompt: list[int], limit: int, vocabulary: Vocabulary):
        self._chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        weakref.finalize(self, llama.llama_sampler_free, self._chain)
        for stage in (
            _biases(order, vocabulary),
            *_penalties(order.sampling, prompt, limit, vocabulary.size),
            *_choice(order.sampling, vocabulary.size),
        ):
            llama.llama_sampler_chain_add(self._chain, stage)

    def sample(self, context: llama.llama_context_p, row: int) -> int:
        return int(llama.llama_sampler_sample(self._chain, context, row))


def _biases(order: Generate, vocabulary: Vocabulary) -> llama.llama_sampler_p:
    banned = [*vocabulary.suppressed, *(vocabulary.ends if order.ignore_eos else ())]
    biases = order.logit_bias | dict.fromkeys(banned, -math.inf)
    array = (llama.llama_logit_bias * len(biases))(*biases.items())
    return llama.llama_sampler_init_logit_bias(vocabulary.size, len(biases), array)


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
    yield llama.llama_sampler_init_penalties(
        size, limit, 1, sampling.frequency_penalty, sampling.presence_penalty
    )


def _choice(sampling: Sampling, size: int) -> Iterator[llama.llama_sampler_p]:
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


def scored(
    token: int, logits: NDArray[np.float32], alternatives: int, vocabulary: Vocabulary
) -> Token:
    """`token` with the model's own log-probabilities, before any sampling setting."""
    shifted = logits - logits.max()
    logprobs = np.fmax(shifted - np.log(np.exp(shifted).sum()), _IMPOSSIBLE)
    count = min(alternatives, len(logprobs) - 1)
    best = sorted(np.argpartition(-logprobs, count)[:count], key=lambda index: -logprobs[index])
    return Token(
        vocabulary.piece(token),
        token in vocabulary.controls,
        float(logprobs[token]),
        tuple((vocabulary.piece(int(index)), float(logprobs[index])) for index in best),
    )
