"""From a step's logits to a token's log-probability, and its rivals'."""

import numpy as np
from numpy.typing import NDArray

from appliance.core.events import Token
from appliance.engines.tokenization import BaseVocabulary

# JSON has no infinity; this is the figure that OpenAI gives for an impossible token.
_IMPOSSIBLE = -9999.0


def scored(
    token: int, logits: NDArray[np.float32], alternatives: int, vocabulary: BaseVocabulary
) -> Token:
    """`token` with the model's own log-probabilities, before any sampling setting."""
    shifted = logits - logits.max()
    logprobs = np.fmax(shifted - np.log(np.exp(shifted).sum()), _IMPOSSIBLE)
    count = min(alternatives, len(logprobs) - 1)
    best = sorted(np.argpartition(-logprobs, count)[:count], key=lambda index: -logprobs[index])
    rivals = tuple((vocabulary.piece(int(index)), float(logprobs[index])) for index in best)
    control = token in vocabulary.control_ids
    return Token(vocabulary.piece(token), control, float(logprobs[token]), rivals)
