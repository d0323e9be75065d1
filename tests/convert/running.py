"""Converting in a test, and looking at the result through llama.cpp."""

from contextlib import closing

import numpy as np
from llama_cpp import Llama

from appliance.models.convert.pipeline import convert
from tests.convert.checkpoints import COMPARED_LOGITS, PROMPT


def converted(checkpoint, quant="f32"):
    target = checkpoint.with_name(f"{checkpoint.name}-{quant}.gguf")
    convert(checkpoint, target, quant, ignore_progress)
    return target


def ignore_progress(stage, fraction):
    pass


def loaded(path, **options):
    return closing(
        Llama(str(path), n_ctx=256, n_threads=1, n_threads_batch=1, verbose=False, **options)
    )


def metadata(path):
    with loaded(path, vocab_only=True) as model:
        return model.metadata


def last_logits(path, **options):
    with loaded(path, logits_all=True, **options) as model:
        model.eval(PROMPT)
        return np.array(model.scores[len(PROMPT) - 1, :COMPARED_LOGITS])
