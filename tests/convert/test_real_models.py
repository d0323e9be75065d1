import json
from itertools import islice
from pathlib import Path

import pytest

from appliance.models.convert.pipeline import convert
from tests.convert.running import ignore_progress, loaded
from tests.support.hub import GPT2, SMOLLM, checkpoint

GREEDY = json.loads((Path(__file__).parents[1] / "fixtures/greedy.json").read_text())


@pytest.mark.parametrize(("repository", "pre_tokenizer"), [(SMOLLM, "smollm"), (GPT2, "gpt-2")])
def test_a_published_model_continues_as_in_transformers(tmp_path, repository, pre_tokenizer):
    target = tmp_path / "model.gguf"
    convert(checkpoint(repository), target, "f16", ignore_progress)
    case = GREEDY[repository][2]  # The one with the clearest favourite at every step.
    with loaded(target) as model:
        assert model.metadata["tokenizer.ggml.pre"] == pre_tokenizer
        assert model.tokenize(case["prompt"].encode()) == case["prompt_tokens"]
        tokens = model.generate(case["prompt_tokens"], temp=0)
        assert list(islice(tokens, len(case["tokens"]))) == case["tokens"]
    target.unlink()
