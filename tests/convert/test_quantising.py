import resource
import subprocess
import sys

import gguf
import numpy as np
import pytest

from appliance.core.errors import BadModelError, InvalidRequestError, RocklingError
from appliance.models.convert.pipeline import quantize
from appliance.models.formats.gguf_header import quant_name
from appliance.models.quants import QUANTS, parse_quant
from tests.convert.checkpoints import CONFIGS, write_checkpoint
from tests.convert.running import converted, ignore_progress, last_logits, metadata
from tests.support.tiny_models import write_gguf


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """K-quants need rows of 256."""
    config = CONFIGS["llama"] | {
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_hidden_layers": 1,
    }
    return converted(write_checkpoint(tmp_path_factory.mktemp("wide") / "model", config), "f16")


@pytest.mark.parametrize("quant", QUANTS)
def test_every_listed_quantisation_can_be_made_and_run(tmp_path, wide_model, quant):
    target = tmp_path / "out.gguf"
    quantize(wide_model, target, quant, ignore_progress)
    assert quant_name(int(metadata(target)["general.file_type"])) == quant
    bits = 16 * target.stat().st_size / wide_model.stat().st_size
    assert bits == pytest.approx(QUANTS[quant], rel=0.3)
    assert np.isfinite(last_logits(target)).all()


def test_a_split_model_is_joined(tmp_path):
    first, *_ = write_gguf(tmp_path / "split.gguf", shards=3)
    (whole,) = write_gguf(tmp_path / "whole.gguf")
    quantize(first, tmp_path / "joined.gguf", "f32", ignore_progress)
    assert (last_logits(tmp_path / "joined.gguf") == last_logits(whole)).all()


def test_quantising_twice_is_refused(tmp_path, wide_model):
    once = tmp_path / "once.gguf"
    quantize(wide_model, once, "q8_0", ignore_progress)
    with pytest.raises(BadModelError, match="already quantised"):
        quantize(once, tmp_path / "twice.gguf", "q4_0", ignore_progress)
    assert list(tmp_path.iterdir()) == [once]


@pytest.mark.parametrize("length", [0, 100, -100])
def test_a_truncated_gguf_is_refused(tmp_path, wide_model, length):
    source = tmp_path / "cut.gguf"
    source.write_bytes(wide_model.read_bytes()[:length])
    with pytest.raises(BadModelError, match=r"cannot quantise cut\.gguf"):
        quantize(source, tmp_path / "out.gguf", "q8_0", ignore_progress)
    assert list(tmp_path.iterdir()) == [source]


def test_a_failed_write_is_blamed_on_the_disk(tmp_path, wide_model):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(RocklingError, match="File too large"):
            quantize(wide_model, tmp_path / "out.gguf", "q8_0", ignore_progress)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_quantisation_is_named_in_any_case():
    assert parse_quant(" Q4_K_M\n") == "q4_k_m"
    with pytest.raises(InvalidRequestError, match=r"'q9'.*q8_0, q6_k"):
        parse_quant("q9")


def test_file_types_have_the_names_that_gguf_gives_them():
    for file_type in gguf.LlamaFileType:
        name = None if file_type.name == "GUESSED" else file_type.name.split("_", 1)[1].lower()
        assert quant_name(file_type) == name


def test_the_tables_are_light_enough_for_the_daemon():
    script = (
        "import sys, appliance.models.quants, appliance.models.convert.architectures\n"
        "assert not {'numpy', 'gguf', 'llama_cpp', 'tokenizers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
