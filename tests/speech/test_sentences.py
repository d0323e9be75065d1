import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.engines.speech.sentences import Sentences

CASES = {
    "It is 21.5 °C. Dr. Watson says hi! OK?": ["It is 21.5 °C.", "Dr. Watson says hi!", "OK?"],
    "Am 3. Oktober, z. B. um 9.30 Uhr. Gut.": ["Am 3. Oktober, z. B. um 9.30 Uhr.", "Gut."],
    "**Done.** The `lamp` is _on_ 👍🏽 👨\u200d👩\u200d👧": ["Done.", "The lamp is on"],
    "## Plan\n- one\n* two\n---\n> -5 outside": ["Plan", "one", "two", "-5 outside"],
    "See [the list](http://a.lan/x.y). 2 * 3": ["See the list.", "2 \u00d7 3"],
    "```python\nliving_room\n```": ["living room"],
    "| Room | Heat |\n|---|---|\n| Hall | 20 |": ["Room, Heat", "Hall, 20"],
    "你好。再见": ["你好。", "再见"],
    "🙂 ... **": [],
}


def cut(*pieces):
    sentences = Sentences()
    for piece in pieces:
        sentences.add(piece, last=False)
    sentences.add("", last=True)
    return list(sentences.ready)


@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_sentences_are_the_same_however_the_text_arrives(text, expected):
    assert cut(text) == cut(*text) == expected


def test_a_sentence_is_ready_as_soon_as_the_next_begins():
    sentences = Sentences()
    sentences.add("The light is on. Th", last=False)
    assert list(sentences.ready) == ["The light is on."]


@given(st.lists(st.sampled_from(["word ", "so, ", "21.5 °C ", "x" * 400 + " "]), max_size=200))
def test_a_text_without_an_end_is_cut_short_and_loses_nothing(pieces):
    sentences = cut("".join(pieces))
    assert all(len(sentence) <= 300 for sentence in sentences)
    assert "".join(sentences).replace(" ", "") == "".join(pieces).replace(" ", "")
