import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.core.errors import InvalidRequestError
from appliance.models.sources.address import (
    CatalogueSource,
    HubSource,
    RegistrySource,
    WebSource,
    parse_source,
)
from appliance.models.sources.file_list import safe_name

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
PAGE = "https://huggingface.co/Acme/Tiny-GGUF"


@pytest.mark.parametrize(
    "spellings",
    [
        ["acme/tiny-gguf", ' "Acme / Tiny-GGUF" ', "hf.co/Acme/Tiny-GGUF:latest", f"{PAGE}/",
         f"{PAGE}/tree/main", f"{PAGE}?library=x#use", f"{PAGE}.git", "hf://Acme/Tiny-GGUF",
         "HTTPS://HF.CO/Acme/Tiny-GGUF", f"{PAGE}/discussions/4"],
        [f"{PAGE}/blob/main/T.gguf", f"{PAGE}/resolve/main/t.gguf?download=true",
         f"{PAGE}?show_file_info=T.gguf", "acme/tiny-gguf:T.gguf", "hf:acme/tiny-gguf/T.gguf"],
        [f"{PAGE}/blob/main/t-00001-of-00002.gguf", f"{PAGE}/blob/main/t-00002-of-00002.gguf"],
        ["qwen3:1.7b", "Qwen3:1.7B", "library/qwen3:1.7b", "ollama.com/library/qwen3:1.7b",
         "https://ollama.com/qwen3:1.7b", "registry.ollama.ai/library/qwen3:1.7b"],
        ["qwen3", "qwen3:latest", "https://ollama.com/library/qwen3/tags"],
        ["smollm2-135m-instruct", "SmolLM2-135M-Instruct:latest"],
        ["https://nas.example/m.gguf", "HTTPS://me:pw@NAS.example:443/m.gguf?download=true#top",
         "nas.example/m.gguf", "https://nas.example/m.gguf?X-Amz-Signature=1&token=2"],
    ],
)  # fmt: skip
def test_spellings_of_one_thing_share_a_key(spellings):
    assert len({parse_source(text).key for text in spellings}) == 1


def test_a_tag_and_the_quant_argument_share_a_key_but_not_a_name():
    argued, tagged = parse_source("user/repo", "q4_0"), parse_source("hf.co/User/Repo:Q4_0")
    assert (
        (argued.key, argued.quant) == (tagged.key, tagged.quant) == ("hf.co/user/repo:q4_0", "q4_0")
    )
    assert (argued.name, tagged.name) == ("repo", "repo:q4_0")


def test_different_things_have_different_keys():
    texts = ["a/b", "a/b:q4_0", "a/b:x.gguf", "hf.co/a/b/tree/v2", "ollama.com/a/b", "a/b:1b"]
    texts += [
        f"https://nas.example/get?{query}" for query in ("id=1", "id=2", "token=a", "token=b")
    ]
    texts += [f"https://nas.example/m.gguf?{query}" for query in ("key=a", "key=b", "author=c")]
    assert len({parse_source(text).key for text in texts}) == len(texts)


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("smollm2-135m-instruct:F16", CatalogueSource, "smollm2-135m-instruct:f16"),
        ("Acme/Tiny-GGUF:UD-Q4_K_XL", HubSource, "tiny:ud-q4_k_xl"),
        ("hf.co/Acme/Tiny-GGUF:Tiny-Q8_0.gguf", HubSource, "tiny:q8_0"),
        ("qwen3:1.7b", RegistrySource, "qwen3:1.7b"),
        ("someone/tuned:8b", RegistrySource, "tuned:8b"),
        ("nas.example:5000/team/model:latest", RegistrySource, "model"),
        ("http://nas.example/My%20Model-00001-of-00003.gguf", WebSource, "my-model"),
    ],
)
def test_kind_and_default_name(text, kind, name):
    source = parse_source(text)
    assert (type(source), source.name) == (kind, name)


@pytest.mark.parametrize("text", ["ftp://me:pw@nas/m.gguf", "S3://bucket/m", "git+ssh://nas/a/b"])
def test_another_scheme_is_refused_as_that(text):
    scheme = text.partition(":")[0].lower()
    with pytest.raises(InvalidRequestError, match=re.escape(f"does not fetch {scheme}:// addr")):
        parse_source(text)


def test_only_a_loopback_registry_goes_without_tls():
    assert parse_source("localhost:5000/a/b").registry == "http://localhost:5000"
    assert parse_source("[::1]:5000/a/b").registry == "http://[::1]:5000"
    assert parse_source("nas.example:5000/a/b").registry == "https://nas.example:5000"


@pytest.mark.parametrize(
    ("text", "quant", "advice"),
    [
        *[(path, None, "on disk") for path in ("./m", "/srv/m", "~/m", "m.gguf", "models/m.gguf")],
        *[(text, None, "not a model's address") for text in ("", "two words", "a/b\0", "http://")],
        ("https://huggingface.co/datasets/a/b", None, "user/repository"),
        ("hf.co/a/b/tree/%2E%2E/x", None, "not a model's address"),
        ("a/b:q8_0", "q4_0", "Leave one out"),
        ("a/b", "tiny", "not a quantisation"),
        ("qwen3:1.7b", "q8_0", "Leave out --quant"),
    ],
)
def test_mistakes_get_advice(text, quant, advice):
    with pytest.raises(InvalidRequestError, match=advice):
        parse_source(text, quant)


PIECES = ["https://", "hf.co/", "ollama.com/", "/blob/main/", "Q4_0", ".gguf", "B.c", "%2F", "..",
          "xn--", "99999", "token=", *"a/:@?#%[] é"]  # fmt: skip


@seeded
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_gives_a_usable_name_or_a_clear_error(text):
    try:
        source = parse_source(text)
    except InvalidRequestError:
        return
    assert re.fullmatch(r"[a-z0-9][a-z0-9._-]*(:[a-z0-9._-]+)?", source.name)
    assert not source.name.endswith(":latest")
    assert parse_source(f"  '{text}' ").key == source.key


@seeded
@given(st.text() | st.text("./\\a\0 ", max_size=6))
def test_a_safe_name_stays_in_its_folder(text):
    try:
        name = safe_name(text)
    except InvalidRequestError:
        return
    assert (Path("/no/such/folder") / name).resolve().parent == Path("/no/such/folder")


@pytest.mark.parametrize("suffix", [".gguf", ".rkllm", ".safetensors"])
def test_a_models_suffix_marks_a_file(suffix):
    assert isinstance(parse_source(f"nas.example/m{suffix}"), WebSource)
    with pytest.raises(InvalidRequestError, match="path on disk"):
        parse_source(f"m{suffix}")


@pytest.mark.parametrize("name", ["acme/llama.bin", "acme/chat.flm"])
def test_other_suffixes_may_end_a_repositorys_name(name):
    assert parse_source(name).key == f"hf.co/{name}"
