"""Any app's tools as outlines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.chat.short_tools import abridged, outline
from appliance.core.request import Tool
from tests.chat.test_families import LIGHT


def test_an_outline_has_every_parameter_with_its_range_or_choices():
    assert outline(Tool("set", "Dims.", LIGHT)) == {
        "name": "set",
        "description": "Dims.",
        "arguments": [
            *("area", "blink: boolean", "code", "level: 0..100"),
            *("shades: list of red|blue", "when: {hour}"),
        ],
        "required": ["area"],
    }


@pytest.mark.parametrize(
    ("description", "kept"),
    [
        ("Finds notes. Use it often.", "Finds notes."),
        ("\n  Finds notes, e.g. recipes\n  :param q: words", "Finds notes, e.g. recipes"),
        ("查找笔记。经常使用。", "查找笔记。"),
        ("", ""),
    ],
)
def test_a_description_is_cut_to_its_first_sentence(description, kept):
    assert abridged(Tool("find", description, {})).description == kept


KEYWORDS = st.sampled_from(
    ["type", "properties", "items", "anyOf", "enum", "$ref", "maximum", "required", "format", "a"]
)
ANYTHING = st.recursive(
    st.sampled_from(["object", "array", "integer", "#", "a", 1, True, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
)


@given(ANYTHING)
def test_whatever_a_parameters_schema_is_it_is_listed(schema):
    tool = Tool("odd", "", {"type": "object", "properties": {"only": schema}})
    [argument] = outline(abridged(tool))["arguments"]
    assert argument.partition(":")[0] == "only"
