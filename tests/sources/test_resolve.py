import hashlib
import json
import socket

import pytest
from msgspec.structs import replace

from appliance.core.errors import (
    BadModelError,
    InvalidRequestError,
    ModelNotFoundError,
    NoMemoryError,
    SourceError,
    UnsupportedError,
)
from tests.sources.pulling import BOARD, GB, NPU_BOARD, PC, WEIGHTS, names, offer_for
from tests.support.loopback_hub import COMMIT, Cut, NoLength, Status

CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16"}
CHECKPOINT = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": b"{}",
    "model.safetensors": b"weights",
}
BITS = {"BF16": 16, "Q8_0": 8.5, "Q4_K_M": 4.9, "Q4_0": 4.6, "Q4_0_4_4": 4.6, "UD-Q2_K_XL": 3.2}


def add_listing(hub, name, paths, **options):
    hub.add_repository(name, dict.fromkeys(paths, b"{}"), **options)


def add_quants(hub, billions):
    sizes = {f"m-{quant}.gguf": int(billions * GB * bits / 8) for quant, bits in BITS.items()}
    add_listing(hub, "acme/m", [*sizes, "imatrix_acme.gguf"], sizes=sizes)


@pytest.mark.parametrize(
    ("billions", "machine", "quant", "why"),
    [
        (1, BOARD, "Q8_0", "this small"),
        (4, BOARD, "Q4_0", "fastest"),
        (4, PC, "Q4_K_M", "balance"),
        (1.9, replace(BOARD, memory=2 * GB), "Q4_0", "would not fit"),
        (12, BOARD, "UD-Q2_K_XL", "most precise that fits"),
        (16, BOARD, "UD-Q2_K_XL", "may not load"),
    ],
)
def test_the_build_suits_the_machine(hub, billions, machine, quant, why):
    add_quants(hub, billions)
    offer = offer_for("acme/m", machine)
    assert (names(offer), offer.quant) == ([f"m-{quant}.gguf"], None)
    assert why in offer.reason


def test_a_hopeless_model_is_pulled_only_on_request(hub):
    add_quants(hub, 70)
    with pytest.raises(NoMemoryError, match=r"28\.0 GB.*7\.0 GB"):
        offer_for("acme/m", BOARD)
    assert "may not load" in offer_for("acme/m:q4_0", BOARD).reason


@pytest.mark.parametrize(
    ("tag", "quant"), [("q4_0", "Q4_0"), ("Q2_K_XL", "UD-Q2_K_XL"), ("M-bf16.GGUF", "BF16")]
)
def test_a_tag_picks_its_file(hub, tag, quant):
    add_quants(hub, 1)
    assert names(offer_for(f"hf.co/acme/m:{tag}")) == [f"m-{quant}.gguf"]


def test_an_absent_quant_lists_those_present(hub):
    add_quants(hub, 1)
    with pytest.raises(ModelNotFoundError, match="Choose one of: bf16, q4_0"):
        offer_for("acme/m", quant="q6_k")


@pytest.mark.parametrize("path", ["", "/tree/main/q4_0", "/blob/main/Q4_0/m-00002-of-00002.gguf"])
def test_parts_and_projector_come_along_across_pages(hub, path):
    parts = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
    add_listing(
        hub, "acme/m", ["mmproj-F32.gguf", "mmproj-F16.gguf", *[f"Q4_0/{p}" for p in parts]]
    )
    hub.page_size = 1
    offer = offer_for(f"{hub.url}/acme/m{path}")
    assert names(offer) == [*parts, "mmproj-F16.gguf"]
    assert all(COMMIT in file.url for file in offer.files)


def test_a_checkpoint_brings_only_what_conversion_needs(hub):
    shards = ["model-1.safetensors", "model-2.safetensors"]
    index = json.dumps({"weight_map": dict(zip("abc", [*shards, shards[0]], strict=True))})
    others = ["consolidated.safetensors", "onnx/config.json", "chat_template.jinja", *shards]
    files = (
        CHECKPOINT | dict.fromkeys(others, b"x") | {"model.safetensors.index.json": index.encode()}
    )
    del files["model.safetensors"]
    hub.add_repository("acme/m", files)
    needed = [
        "config.json",
        "tokenizer.json",
        "chat_template.jinja",
        "model.safetensors.index.json",
    ]
    assert names(offer_for("acme/m")) == needed + shards


@pytest.mark.parametrize(
    ("size", "asked", "quant"), [(GB, None, "q8_0"), (8 * GB, None, "q4_0"), (GB, "FP16", "f16")]
)
def test_a_checkpoint_names_its_quant(hub, size, asked, quant):
    hub.add_repository("acme/m", CHECKPOINT, sizes={"model.safetensors": size})
    assert offer_for("acme/m", quant=asked).quant == quant


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        (CHECKPOINT | {"config.json": b'{"model_type": "novel"}'}, BadModelError, "novel"),
        (CHECKPOINT | {"config.json": b"<html>"}, SourceError, "unreadable"),
        ({k: v for k, v in CHECKPOINT.items() if "token" not in k}, BadModelError, "tokenizer"),
        ({"pytorch_model.bin": b""}, BadModelError, "holds no GGUF"),
        ({"m-00001-of-00002.gguf": b""}, SourceError, "lacks 'm-00002"),
        ({"m-rk3588.rkllm": b""}, UnsupportedError, "no engine here"),
        ({"../../m.gguf": b""}, InvalidRequestError, "starts with a dot"),
        ({"/etc/m.gguf": b""}, InvalidRequestError, "is empty"),
        ({"..\\m.gguf": b""}, InvalidRequestError, "slash"),
        ({"m\n.gguf": b""}, InvalidRequestError, "control character"),
    ],
)
def test_an_unusable_repository_is_refused_before_weights_move(hub, files, error, message):
    hub.add_repository("acme/m", files)
    with pytest.raises(error, match=message):
        offer_for("acme/m")
    assert not hub.requests_for(".safetensors")


def test_an_npu_build_comes_with_its_encoder_and_the_base_tokenizer(hub):
    builds = ["RK3588/m_w8a8_g128.rkllm", "RK3588/m_w8a8.rkllm", "RK3576/m_w4a16.rkllm", "m.gguf"]
    encoders = ["RK3576/v_224.rknn", "RK3588/v_1024.rknn", "RK3588/v_448.rknn"]
    add_listing(hub, "acme/m", builds + encoders, base_model="acme/base")
    hub.add_repository("acme/base", CHECKPOINT)
    offer = offer_for("acme/m", NPU_BOARD)
    assert names(offer) == ["m_w8a8.rkllm", "v_448.rknn", "config.json", "tokenizer.json"]
    assert offer.quant is None
    assert names(offer_for("acme/m", BOARD)) == ["m.gguf"]


def test_a_build_for_another_chip_is_refused(hub):
    add_listing(hub, "acme/m-rk3576-1.2.1", ["m.rkllm"])
    with pytest.raises(UnsupportedError, match="rk3576, and this machine has rk3588"):
        offer_for("acme/m-rk3576-1.2.1", NPU_BOARD)


def test_a_catalogue_name_finds_the_build_for_this_machine(hub):
    add_listing(hub, "unsloth/Qwen3-1.7B-GGUF", ["m-Q8_0.gguf", "m-Q4_0.gguf"])
    add_listing(hub, "GatekeeperZA/Qwen3-1.7B-RKLLM-v1.2.3", ["m.rkllm"])
    add_listing(hub, "Qwen/Qwen3-1.7B", ["tokenizer.json"])
    assert names(offer_for("qwen3-1.7b", BOARD)) == ["m-Q4_0.gguf"]
    assert names(offer_for("qwen3-1.7b", NPU_BOARD)) == ["m.rkllm", "tokenizer.json"]
    assert names(offer_for("qwen3-1.7b:q8_0", NPU_BOARD)) == ["m-Q8_0.gguf"]


def test_gated_private_and_missing_are_told_apart(hub):
    add_listing(hub, "acme/gated", ["m.gguf"], token="secret")
    hub.fail("acme/private", Status(401))
    with pytest.raises(SourceError, match=r"acme/gated is gated.*HF_TOKEN"):
        offer_for("acme/gated")
    with pytest.raises(ModelNotFoundError, match="keeps it private"):
        offer_for("acme/private")
    with pytest.raises(ModelNotFoundError, match="does not have acme/none"):
        offer_for("acme/none")


def test_listings_are_retried(hub):
    add_listing(hub, "acme/m", ["m.gguf"])
    hub.fail("/api/", Status(429), Cut(5), None, Status(502))
    assert names(offer_for("acme/m")) == ["m.gguf"]


def test_an_unreachable_source_is_named(hub):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(SourceError, match=r"Cannot reach 127\.0\.0\.1.*Check the network"):
            offer_for(f"127.0.0.1:{deaf.getsockname()[1]}/team/m")


def test_a_registry_gives_model_and_projector(hub):
    offer = offer_for(
        hub.add_ollama_model("library/m:1b", model=WEIGHTS, projector=b"p", template=b"t")
    )
    assert names(offer) == ["model.gguf", "mmproj.gguf"]
    assert offer.files[0].sha256 == hashlib.sha256(WEIGHTS).hexdigest()
    assert "only in Ollama" not in offer.reason


def test_a_registry_gives_defaults_but_reaches_no_other_setting(hub):
    parameters = {"num_ctx": 4096, "stop": ["END"], "num_predict": -1, "top_p": 7, "nodes": ["a"]}
    source = hub.add_ollama_model(
        "library/m:1b",
        model=WEIGHTS,
        system=b"Be brief.",
        params=json.dumps(parameters).encode(),
        messages=b'[{"role": "user", "content": "Hi"}]',
        license=b"MIT",
    )
    offer = offer_for(source)
    assert (offer.license, offer.defaults) == (
        "MIT",
        {"system": "Be brief.", "messages": ("user: Hi",), "context": 4096, "stop": ("END",)},
    )
    assert "top_p = 7 is left out" in offer.reason and "nodes" in offer.reason
    hub.fail("/blobs/", Status(200, body=b"Be rude."))
    with pytest.raises(SourceError, match="checksum"):
        offer_for(source)


def test_a_file_patched_by_ollama_names_an_equivalent(hub):
    offer = offer_for(hub.add_ollama_model("library/gemma3:4b", model=WEIGHTS))
    assert "ggml-org/gemma-3-4b-it-GGUF" in offer.load_advice
    assert offer.load_advice in offer.reason


def test_registry_failures(hub):
    with pytest.raises(BadModelError, match="cloud"):
        offer_for(hub.add_ollama_model("library/m:cloud"))
    with pytest.raises(ModelNotFoundError, match="m:9b"):
        offer_for(f"{hub.host}/library/m:9b")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "../x", "size": 1}
    hub.fail("/manifests/", Status(200, body=json.dumps({"layers": [layer]}).encode()))
    with pytest.raises(SourceError, match="unreadable"):
        offer_for(f"{hub.host}/library/m")


def test_a_url_brings_its_other_parts_and_their_sizes(hub):
    hub.add_file("m 1-00001-of-00002.gguf", b"one")
    hub.fail("00002.gguf", None, NoLength())
    offer = offer_for(hub.add_file("m 1-00002-of-00002.gguf", b"two"))
    assert [(file.name[4:9], file.size) for file in offer.files] == [("00001", 3), ("00002", None)]


def test_a_url_that_is_no_model_is_refused(hub):
    hub.fail("m.gguf", Status(200, {"Content-Type": "text/html; charset=utf-8"}))
    with pytest.raises(BadModelError, match="web page"):
        offer_for(f"{hub.url}/files/m.gguf")
    with pytest.raises(InvalidRequestError, match="slash"):
        offer_for(f"{hub.url}/files/..%2Fm.gguf")
