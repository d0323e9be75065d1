import ctypes
import functools
from pathlib import Path

import pytest

from appliance.engines.rkllm import abi, runtimes, vision


def recorded(version):
    structs = {}
    for line in Path(__file__).with_name("recorded_abi.txt").read_text().splitlines():
        if line.startswith("[") and line.strip("[]") > version:
            break
        if line.startswith("RKLLM"):
            name, size, *fields = line.split()
            places = (field.split(":") for field in fields)
            structs[name] = int(size), {path: (int(at), int(n)) for path, at, n in places}
    return structs


def declared(version):
    layout = abi.LAYOUTS[version]
    media = type(layout.Input().multimodal_input)
    shared = [it for it in vars(abi).values() if isinstance(it, type(ctypes.Structure))]
    return {
        it.__name__: it for it in [*shared, layout.Param, layout.Input, layout.InferParam, media]
    }


def place(struct, path):
    def descend(outer, name):
        kind, offset, _ = outer
        field = getattr(kind, name)
        return dict(kind._fields_).get(name), offset + field.offset, field.size

    return functools.reduce(descend, path.split("."), (struct, 0, 0))[1:]


@pytest.mark.parametrize("version", runtimes.VERSIONS)
def test_every_size_and_offset_is_as_recorded(version):
    structs, expected = declared(version), recorded(version)
    assert len(expected) >= 14
    for name, (size, fields) in expected.items():
        assert ctypes.sizeof(structs[name]) == size, name
        assert {path: place(structs[name], path) for path in fields} == fields, name


def test_the_rknn_structs_have_their_sizes():
    structs = (vision.Counts, vision.Tensor, vision.Input, vision.Output)
    assert list(map(ctypes.sizeof, structs)) == [8, 376, 32, 24]
