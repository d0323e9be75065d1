"""A model with the files, inputs and outputs of Parakeet TDT, which hears one sentence in all."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

PIECES = ["\u2581Open", "\u2581the", "\u2581win", "dow", ".", "\u2581Thanks", "<blk>"]
SENTENCES = ["Open the window.", "Thanks"]

_FLOAT, _INT32, _INT64 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
_DURATIONS = 5


def write_parakeet(folder):
    folder.mkdir()
    config = {"model_type": "nemo-conformer-tdt", "features_size": 128, "subsampling_factor": 8}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("".join(f"{it} {n}\n" for n, it in enumerate(PIECES)))
    _write_encoder(folder / "encoder-model.int8.onnx")
    _write_decoder(folder / "decoder_joint-model.int8.onnx")
    return folder


def _write_encoder(path):
    nodes = [
        helper.make_node("MaxPool", ["audio_signal"], ["outputs"], kernel_shape=[8], strides=[8]),
        helper.make_node("Div", ["length", "eight"], ["encoded_lengths"]),
    ]
    inputs = {"audio_signal": (_FLOAT, [1, 128, "frames"]), "length": (_INT64, [1])}
    outputs = {"outputs": (_FLOAT, [1, 128, "steps"]), "encoded_lengths": (_INT64, [1])}
    _write(path, nodes, inputs, outputs, {"eight": np.array([8])})


def _write_decoder(path):
    """Each piece is followed by the next, two frames later."""
    logits = np.zeros((len(PIECES), len(PIECES) + _DURATIONS), np.float32)
    logits[:, : len(PIECES)] = 9 * np.roll(np.eye(len(PIECES)), 1, axis=1)
    logits[:, len(PIECES) + 2] = 1
    nodes = [helper.make_node("Gather", ["logits", "targets"], ["outputs"])]
    inputs = {
        "encoder_outputs": (_FLOAT, [1, 128, 1]),
        "targets": (_INT32, [1, 1]),
        "target_length": (_INT32, [1]),
    }
    outputs = {"outputs": (_FLOAT, [1, 1, logits.shape[1]])}
    for number in "12":
        before, after = f"input_states_{number}", f"output_states_{number}"
        inputs[before] = outputs[after] = (_FLOAT, [2, 1, 4])
        nodes.append(helper.make_node("Identity", [before], [after]))
    _write(path, nodes, inputs, outputs, {"logits": logits})


def _write(path, nodes, inputs, outputs, constants):
    def described(values):
        return [helper.make_tensor_value_info(name, *it) for name, it in values.items()]

    weights = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, path.stem, described(inputs), described(outputs), weights)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
