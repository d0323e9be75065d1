from itertools import pairwise

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.chat.parser.decoder import Decoder
from appliance.chat.parser.rewriting import Rewriter, check_pattern
from appliance.chat.reply_format import ReplyFormat
from appliance.core.errors import BadModelError, InvalidRequestError
from appliance.core.events import Token
from appliance.settings.model import Replying
from tests.support.replies import prompted, read, tokens


def cut_up(text, cuts):
    borders = sorted({0, len(text), *(cut % (len(text) + 1) for cut in cuts)})
    return [text[start:end] for start, end in pairwise(borders)]


CUTS = st.lists(st.integers(0, 100), max_size=30)


@given(st.text("abé🙂 ", max_size=20), st.text("abé🙂", max_size=3), CUTS)
def test_text_ends_before_the_stop_wherever_tokens_part(text, stop, cuts):
    decoder, events = (
        Decoder(0, Replying(stop=(stop,)), ReplyFormat(), skip_special_tokens=True),
        [],
    )
    for piece in cut_up(text.encode(), cuts):
        events += decoder.feed(Token(piece, logprob=-1))
        if decoder.stopped:
            break
    *events, finish = events + decoder.finish("stop")
    assert finish.stop_string == (stop if stop and stop in text else None)
    expected = text.partition(stop)[0] if stop else text
    assert "".join(event.text for event in events) == expected
    scored = b"".join(token.piece for event in events for token in event.tokens)
    assert scored.startswith(expected.encode()) and text.encode().startswith(scored)


def test_chatml_ends_at_its_mark_whether_token_or_text():
    for controls in ((), ("<|im_end|>",)):
        reply = tokens("Hi<|im_end|>more", controls)
        assert read(prompted().reply_format, reply, "length") == ("", "Hi", [], "stop")


@given(
    st.sampled_from(["{}", " {}\n", "```json\n{}\n```", "```\n{}\n``` Done.", "{} I hope so."]),
    st.sampled_from(['{"a": "```\\"} <tool_call>"}', '[{"a": []}, 1]', '"a}"']),
    st.sets(st.integers(0, 50)),
)
def test_json_comes_bare_and_untouched(wrapping, value, cuts):
    reply = tokens(wrapping.replace("{}", value), cuts=cuts)
    text = read(ReplyFormat(json=True), reply, stop=("a",), cut="a", trim_prefix="{")[1]
    assert text.strip() == value


def test_only_the_answer_has_log_probabilities():
    decoder = Decoder(0, Replying(), prompted().reply_format, skip_special_tokens=True)
    pieces = [b"<think>", b"Hm", b"</think>", b"\n\n", b"Yes", b"."]
    events = [event for piece in pieces for event in decoder.feed(Token(piece, logprob=-1))]
    events += decoder.finish("stop")
    assert [token.piece for event in events[1:-1] for token in event.tokens] == [b"Yes", b"."]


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
