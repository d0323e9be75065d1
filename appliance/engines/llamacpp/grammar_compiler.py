"""Compiling grammars for a model's vocabulary, with llguidance."""

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from appliance.core.errors import InvalidRequestError
from appliance.engines.llamacpp.grammar import GrammarState
from appliance.engines.llamacpp.vocabulary import Vocabulary
from appliance.engines.protocol import Grammar
from appliance.engines.tokenization import LOOKS_LIKE_CONTROL

# A verbose error quotes the reply, and errors are logged.
_LIMITS = LLParserLimits(verbose_errors=False)


class _Spelling:
    """A vocabulary in the shape that llguidance reads.

    Its own adapter for llama.cpp takes user-defined tokens such as <tool_call> for control tokens,
    and a model could then not use them where a grammar spells them as text.
    """

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        if not vocabulary.ends:
            raise InvalidRequestError(
                "This model has no end token, so it cannot be held to a schema or a tool. "
                "Use another model."
            )
        self._vocabulary = vocabulary
        self.tokens = [vocabulary.piece(token) for token in range(vocabulary.size)]
        self.eos_token_id = min(vocabulary.ends)
        # Grammars name these as control tokens, whatever type the file gives them.
        texts = (piece.decode(errors="replace") for piece in self.tokens)
        lookalikes = (i for i, text in enumerate(texts) if LOOKS_LIKE_CONTROL.fullmatch(text))
        self.special_token_ids = [*vocabulary.ends.union(vocabulary.control_ids, lookalikes)]
        for token in self.special_token_ids:  # Lark can only name <this>, so [ARGS] is <ARGS>.
            if self.tokens[token].startswith(b"["):
                self.tokens[token] = b"<%s>" % self.tokens[token].strip(b"[]")
        self._bytes = {piece[0]: i for i, piece in enumerate(self.tokens) if len(piece) == 1}

    def __call__(self, data: bytes) -> list[int]:
        """The model's usual tokens for `data`, unless they add or change something."""
        usual = self._vocabulary.encode_continuing(data.decode(errors="replace"))
        if b"".join(self.tokens[token] for token in usual) == data:
            return usual
        return [self._bytes[byte] for byte in data if byte in self._bytes]


class GrammarCompiler:
    """Compiles grammars for one vocabulary. Making it takes up to a second."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        spelling = TokenizerWrapper(_Spelling(vocabulary))
        self._tokenizer = LLTokenizer(spelling, eos_token=sorted(vocabulary.ends))

    def compile(self, grammar: Grammar) -> GrammarState:
        source = LLMatcher.grammar_from_lark(grammar.lark)
        matcher = LLMatcher(self._tokenizer, source, log_level=0, limits=_LIMITS)
        return GrammarState(
            matcher, (grammar.trigger or "").encode(), self._tokenizer, self._vocabulary
        )
