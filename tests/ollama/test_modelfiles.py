"""Modelfiles as people write them."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from msgspec.structs import replace

from appliance.core.errors import InvalidRequestError
from appliance.models.ollama.definition import Definition, Turn
from appliance.models.ollama.modelfile import parse, write
from appliance.settings import appliance, model
from appliance.settings.declarations import apply_changes
from appliance.settings.ollama_names import OLLAMA_NAMES


@pytest.mark.parametrize(
    ("lines", "settings"),
    [
        ("system   Be brief. # Really.  ", {"system": "Be brief. # Really."}),
        ('SYSTEM "Be\nbrief."', {"system": "Be\nbrief."}),
        ('SYSTEM """\n# Rules\nFROM now, say "hi""""', {"system": '\n# Rules\nFROM now, say "hi"'}),
        ('SYSTEM """a""" # why\nSYSTEM """b"""', {"system": "b"}),
        ('SYSTEM "Hi," he said\nPARAMETER stop "x"', {"system": '"Hi," he said', "stop": ("x",)}),
        ('SYSTEM "Say "hi" back"', {"system": 'Say "hi" back'}),
        ("  Parameter\tTemperature\u00a00.5 # calm", {"temperature": 0.5}),
        ("PARAMETER num_ctx=4096\nPARAMETER top_k: 5", {"context": 4096, "top_k": 5}),
        ("PARAMETER use_mmap False\nPARAMETER num_keep 24", {"mmap": False}),
        ("PARAMETER num_predict -1", {"max_tokens": None}),
        ('PARAMETER stop ###\nPARAMETER stop " A:"', {"stop": ("###", " A:")}),
        ("PARAMETER stop [INST]\nPARAMETER stop “END”", {"stop": ("[INST]", "END")}),
        ("PARAMETER stop ===\nPARAMETER stop :", {"stop": ("===", ":")}),
        ("MESSAGE User :-) Hi", {"messages": ("user: :-) Hi",)}),
        ("MESSAGE user: Hi\nMESSAGE assistant Ho", {"messages": ("user: Hi", "assistant: Ho")}),
        ("RENDERER qwen3\nPARSER qwen3\nREQUIRES 0.14.0", {}),
    ],
)
def test_what_lines_mean(lines, settings):
    parsed = parse(f"# Mine\n\nFROM ./my model.gguf # the small one\n{lines}")
    assert (parsed.sources, parsed.definition.settings()) == (["./my model.gguf"], settings)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("SYSTEM Be\nbrief, please.", 'Line 3: .*not an instruction.*"""quotes"""'),
        ('SYSTEM """Be brief.', "Line 2: .*not closed"),
        ('SYSTEM "Be brief.\nPARAMETER stop "x"', "Line 2: .*not closed"),
        ("PARAMETER temprature 1", "Line 2: .*Did you mean temperature"),
        ("PARAMETER context 512", "Did you mean num_ctx"),
        ("PARAMETER pinned true", "no parameter 'pinned'"),
        ("PARAMETER temperature hot", "Line 2: `temperature` cannot be 'hot'"),
        ("PARAMETER top_k\n5", "PARAMETER top_k needs a value"),
        ("MESSAGE robot Hi", "one of system, user, assistant"),
    ],
)
def test_a_mistake_is_named_with_its_line(lines, message):
    with pytest.raises(InvalidRequestError, match=message):
        parse(f"FROM tiny\n{lines}")


def test_from_is_required():
    with pytest.raises(InvalidRequestError, match="no FROM"):
        parse("SYSTEM Be brief.")


@given(st.text('"#\n a\\', min_size=1))
def test_what_is_written_is_read_back(text):
    assume('"""' not in text)  # The format has no escapes.
    definition = Definition(
        system=text, parameters={"stop": [text]}, messages=[Turn("user", text)], license=[text]
    )
    assert parse(write(replace(definition, base="tiny"))).definition == definition


@pytest.mark.parametrize(("theirs", "ours"), OLLAMA_NAMES.items())
def test_setting_one_of_ollamas_names_points_to_ours(theirs, ours):
    with pytest.raises(InvalidRequestError, match=f"Ollama's name for `{ours}`"):
        apply_changes(model.GROUPS, {}, {theirs: "1"})
    with pytest.raises(InvalidRequestError, match=r"^(?!.*Ollama)"):
        apply_changes(appliance.GROUPS, {}, {theirs: "1"})
