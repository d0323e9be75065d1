import pytest

from tests.convert.running import last_logits
from tests.support.tiny_models import write_gguf, write_lora


@pytest.mark.parametrize("architecture", ["llama", "mamba", "gemma3"])
def test_the_seed_decides_what_a_tiny_model_says(tmp_path, architecture):
    first, again, other = (
        last_logits(write_gguf(tmp_path / f"{number}.gguf", architecture, seed=seed)[0]).tolist()
        for number, seed in enumerate([0, 0, 1])
    )
    assert first == again != other


def test_an_adapter_changes_the_favourite_token(tmp_path):
    (model,) = write_gguf(tmp_path / "model.gguf")
    adapter = write_lora(tmp_path / "adapter.gguf", seed=1)
    assert last_logits(model).argmax() != last_logits(model, lora_path=str(adapter)).argmax()
