import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.serving.sentences import Sentences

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
    "Let me check.It is on. One moment:I see": [
        "Let me check.",
        "It is on.",
        "One moment:",
        "I see",
    ],
    'See [Oh! Yes](http://a.lan/b_(c)?Do=1 "t"). Bye': ["See Oh! Yes.", "Bye"],
    "From \u20135\u2103 to 18\u201321 °C": ["From -5°C to 18\u201321 °C"],
    "## ✓ \\*On\\* ##\n~20 W → off<br>now": ["On", "20 W, off, now"],
}


def cut(*pieces):
    sentences = Sentences(10**6)
    ready = [it for piece in pieces for it in sentences.add(piece, last=False)]
    return ready + sentences.add("", last=True)


@pytest.mark.parametrize(("text", "expected"), CASES.items())
def test_sentences_are_the_same_however_the_text_arrives(text, expected):
    assert cut(text) == cut(*text) == expected


def test_a_sentence_is_ready_as_soon_as_the_next_begins():
    assert Sentences(100).add("The light is on. Th", last=False) == ["The light is on."]


@pytest.mark.parametrize(
    ("text", "looks_whole"),
    [
        *((it, True) for it in ("Let me check.", "Einen Moment!", "Let me see:", "It is 5 °C.")),
        *((it, False) for it in ("It is 121.", "At 14:", "Ask Dr.", "The temper")),
    ],
)
def test_a_pause_ends_only_a_sentence_that_looks_whole(text, looks_whole):
    sentences = Sentences(100)
    assert not sentences.add(text, last=False)
    assert sentences.pause() == [text] * looks_whole


@given(st.lists(st.sampled_from(["word ", "so, ", "21.5 °C ", "x" * 400 + " "]), max_size=200))
def test_a_text_without_an_end_is_cut_short_and_loses_nothing(pieces):
    sentences = cut("".join(pieces))
    assert all(len(sentence) <= 300 for sentence in sentences)
    assert "".join(sentences).replace(" ", "") == "".join(pieces).replace(" ", "")
