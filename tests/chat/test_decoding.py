from itertools import pairwise

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.chat.decoding import Decoder
from appliance.chat.rewriting import Rewriter, check_pattern
from appliance.errors import BadModelError, InvalidRequestError
from appliance.events import Token
from appliance.settings.model import Replying


def cut_up(text, cuts):
    borders = sorted({0, len(text), *(cut % (len(text) + 1) for cut in cuts)})
    return [text[start:end] for start, end in pairwise(borders)]


CUTS = st.lists(st.integers(0, 100), max_size=30)


@given(st.text("abé🙂 ", max_size=20), st.text("abé🙂", max_size=3), CUTS)
def test_text_ends_before_the_stop_wherever_tokens_part(text, stop, cuts):
    decoder, events = Decoder(0, Replying(stop=(stop,)), skip_special_tokens=True), []
    for piece in cut_up(text.encode(), cuts):
        events.append(decoder.feed(Token(piece, logprob=-1)))
        if decoder.stopped:
            break
    events.append(decoder.finish())
    expected = text.partition(stop)[0] if stop else text
    assert "".join(event.text for event in events) == expected
    scored = b"".join(token.piece for event in events for token in event.tokens)
    assert scored.startswith(expected.encode()) and text.encode().startswith(scored)


def rewritten(pieces, **rules):
    rewriter = Rewriter(Replying(**rules))
    return "".join(map(rewriter.feed, pieces)) + rewriter.feed("", last=True)


PATTERNS = [
    *("(?s)<t>.*?</t>", r"(?s)<t>.*</t>\s*", "a+", "ab(ba)?", "abb|b", "a*", "(?i)AB"),
    *("^a", "(?m)^a", "b$", "(?m)b$", r"\bab\b", "(?<=a)b", "a(?=bb)", "a(?!bb)", r"(a|b)\1"),
]


@pytest.mark.parametrize("pattern", PATTERNS)
@settings(max_examples=150)
@given(st.lists(st.sampled_from(["a", "b", "b", " ", "\n", "<t>", "</t>"]), max_size=12), CUTS)
def test_a_cut_gives_the_same_streamed_or_whole(pattern, words, cuts):
    text = "".join(words)
    assert rewritten(cut_up(text, cuts), cut=pattern) == regex.sub(pattern, "", text)


@given(st.text("A: \nb", max_size=12), CUTS)
def test_trimming_gives_the_same_streamed_or_whole(text, cuts):
    pieces = cut_up(text, cuts)
    assert rewritten(pieces, trim_prefix="A:") == text.removeprefix("A:")
    both = rewritten(pieces, trim_prefix="A:", trim_whitespace=True)
    assert both == text.strip().removeprefix("A:").strip()


def test_text_flows_as_soon_as_it_is_safe():
    rewriter = Rewriter(Replying(cut="(?s)<t>.*?</t>"))
    pieces = ["Hi <", "t>hm", "</t>", " there", " <b"]
    assert [rewriter.feed(piece) for piece in pieces] == ["Hi ", "", "", " there", " <b"]


def test_a_runaway_pattern_ends_in_an_error():
    with pytest.raises(BadModelError, match="takes too long"):
        rewritten(["a" * 60 + "!x"], cut=r"(a|aa|a{1,3})+\1c")


@pytest.mark.parametrize("pattern", ["(", "a{999999999}", "((a{99}){99}){99}", "(?r)a", "(" * 499])
def test_an_unusable_pattern_is_refused_when_set(pattern):
    with pytest.raises(InvalidRequestError, match="`cut`"):
        check_pattern(pattern)
