import gguf
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.core.errors import InvalidRequestError
from appliance.core.units import parse_duration
from appliance.engines.model_info import ModelInfo
from appliance.models.formats.gguf_header import read_header
from appliance.models.formats.registry import inspect
from appliance.models.names import check_name, name_from


def test_the_header_agrees_with_the_gguf_package(tiny_file):
    header, reference = read_header(tiny_file), gguf.GGUFReader(tiny_file)
    fields = {
        k: field.contents() for k, field in reference.fields.items() if not k.startswith("GGUF.")
    }
    assert header.metadata == fields
    assert header.parameters == sum(tensor.n_elements for tensor in reference.tensors)
    assert header.length == max(tensor.data_offset + tensor.n_bytes for tensor in reference.tensors)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, 7000), st.binary(min_size=1, max_size=4)), max_size=4),
    st.integers(0, 400_000),
)
def test_any_damage_gives_findings_that_can_be_stored(tiny_file, damage, length):
    data = bytearray(tiny_file.read_bytes())
    for offset, noise in damage:
        data[offset : offset + len(noise)] = noise
    (path := tiny_file.with_name("damaged.gguf")).write_bytes(data[: length or None])
    info = inspect(path)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(info), type=ModelInfo) == info
    assert info.problem or not 0 < length < len(data) - 32


@given(st.text())
def test_any_text_makes_a_name_that_is_also_a_safe_folder(text):
    name = name_from(text)
    assert check_name(name) == name and "/" not in name and not name.startswith(".")


@pytest.mark.parametrize(
    "name", ["", "Default", "a b", "a+b", "../a", "a:b:c", "-a", "a\nb", "x" * 129]
)
def test_names_that_would_confuse_are_refused(name):
    with pytest.raises(InvalidRequestError):
        check_name(name)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (300, 300),
        (" 5M ", 300),
        ("1h 30m", 5400),
        ("250ms", 0.25),
        (".5h", 1800),
        ("+1.m", 60),
        ("1s500000\u00b5s", 1.5),
        ("-0", 0),
        (-1.0, float("inf")),
        ("-1m", float("inf")),
    ],
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds
