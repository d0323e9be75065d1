import msgspec
import pytest
from msgspec.structs import replace

from appliance.models import catalogue
from appliance.models.formats.filenames import as_quant
from appliance.models.sources.address import parse_source
from tests.sources.pulling import BOARD, GB, NPU_BOARD, PC


@pytest.mark.parametrize("entry", catalogue.entries(), ids=lambda entry: entry.name)
def test_an_entry_is_well_formed(entry):
    assert parse_source(entry.name).name == entry.name
    assert entry.build_for(replace(PC, formats=frozenset({"gguf", "ctranslate2", "onnx"})))
    for build in entry.builds:
        assert parse_source(build.repository).repository == build.repository
        assert as_quant(build.quant) == build.quant
        assert (build.format == "rkllm") == bool(build.soc) == bool(build.base_model)


@pytest.mark.parametrize("machine", [PC, BOARD, NPU_BOARD])
def test_one_fitting_chat_model_is_recommended_whenever_any_fits(machine):
    for memory in range(0, 10 * GB, GB // 20):
        listed = catalogue.listing(replace(machine, memory=memory))
        fitting = [entry for entry in listed if entry.kind == "chat" and entry.fits]
        recommended = [entry for entry in listed if entry.recommended]
        assert len(recommended) == min(len(fitting), 1)
        assert all(entry in fitting for entry in recommended)


@pytest.mark.parametrize(
    ("memory", "name"), [(1.5, "qwen3-0.6b"), (3, "qwen3-1.7b"), (7, "qwen3-4b-instruct")]
)
def test_the_recommendation_grows_with_memory(memory, name):
    listed = msgspec.to_builtins(catalogue.listing(replace(BOARD, memory=int(memory * GB))))
    assert [entry["name"] for entry in listed if entry["recommended"]] == [name]


@pytest.mark.parametrize("memory", [5.5, 7.5, 15.5])
def test_a_board_with_an_npu_is_recommended_a_model_for_it(memory):
    machine = replace(NPU_BOARD, memory=int(memory * GB))
    [chosen] = [entry for entry in catalogue.listing(machine) if entry.recommended]
    assert chosen.build_for(machine).format == "rkllm"


def listed_on(soc, memory):
    machine = replace(NPU_BOARD, soc=soc, memory=int(memory * GB))
    return machine, {entry.name: entry for entry in catalogue.listing(machine)}


@pytest.mark.parametrize(("memory", "name"), [(3.4, "qwen3-1.7b"), (7.5, "qwen3-4b")])
def test_an_rk3576_is_recommended_a_chat_model_for_its_npu(memory, name):
    machine, listed = listed_on("rk3576", memory)
    assert listed[name].recommended and listed[name].build_for(machine).soc == "rk3576"


@pytest.mark.parametrize(
    ("soc", "memory", "names"),
    [
        ("rk3588", 2.9, []),
        ("rk3588", 7.5, ["qwen3-4b-instruct"]),
        ("rk3588", 15.5, ["qwen3-4b-instruct"]),
        ("rk3576", 7.5, ["qwen3.5-4b"]),
        (None, 3.4, ["qwen3-4b-instruct"]),
        (None, 16, ["qwen3.5-4b"]),
    ],
)
def test_only_a_model_that_gets_most_commands_right_is_recommended_for_voice(soc, memory, names):
    _, listed = listed_on(soc, memory)
    assert [name for name, entry in listed.items() if entry.recommended_for_voice] == names


def test_figures_are_those_of_the_build_for_this_chip():
    entries = [listed_on(soc, 7.5)[1]["qwen3-1.7b"] for soc in ("rk3588", "rk3576", None)]
    figures = [(entry.tokens_per_second, entry.context) for entry in entries]
    assert figures == [(13.6, 4096), (13.3, None), (None, None)]
