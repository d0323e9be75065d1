"""Guessing which of a form's few choices a reply will take: the one that the question names.

A guess and the tokens that it forces are a draft like any other, and cannot change the reply.
"""

from contextlib import suppress

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp import image_tokens
from appliance.engines.llamacpp.grammar import WORD, GrammarState
from appliance.engines.llamacpp.vocabulary import Vocabulary

# In tokens. Further back, tools and instructions name every choice.
_QUESTION = 48
# Bounds what a wrong guess costs, and the guessing in a list that has no end.
_LONGEST = 32


class Guesser:
    def __init__(self, prompt: list[int], vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        question = b"".join(
            map(vocabulary.piece, filter(image_tokens.is_text, prompt[-_QUESTION:]))
        )
        self._words: set[bytes] = set(WORD.findall(question.lower()))
        self._starts = {word[: end + 1] for word in self._words for end in range(len(word))}

    def draft(self, form: GrammarState, room: int) -> list[list[int]]:
        """One choice after another, each with the tokens that it forces."""
        form, room, runs = form.copy(), min(room, _LONGEST), []
        with suppress(InvalidRequestError):  # The reply may never go where the grammar fails.
            while self._words and (token := self._named(form)) is not None:
                form.advance(token)
                for forced in (run := form.forced()):
                    form.advance(forced)
                room -= 1 + len(run)
                if room < 0 or form.complete:  # The end needs no logits.
                    break
                runs.append([token, *run])
        return runs

    def learn(self, drafted: int, accepted: int) -> None:
        if accepted < drafted:
            self._words.clear()

    def _named(self, form: GrammarState) -> int | None:
        piece = self._vocabulary.piece
        hopeful = (it for it in form.choices() if piece(it).lstrip().lower() in self._starts)
        named = {word: it for it in hopeful if (word := form.word_settled_by(it)) in self._words}
        return form.usual(*named.values()) if len(named) == 1 else None
