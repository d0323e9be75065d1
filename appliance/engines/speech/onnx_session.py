"""How ONNX Runtime is to run a model here."""

from typing import Any

import onnxruntime

PROVIDERS = ["CPUExecutionProvider"]


def session_options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # A thread that spins takes its core from the reply that is being spoken.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
