"""How ONNX Runtime is to run a model here."""

from typing import Any

import onnxruntime

PROVIDERS = ["CPUExecutionProvider"]


def session_options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between a sentence's operations speak sooner, but those that go on
    # afterwards take their cores from the reply that is being spoken.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
