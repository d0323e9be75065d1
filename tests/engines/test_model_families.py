"""The older families on llama.cpp: each loads, streams, and is spoken to in its own form."""

import pytest

from appliance.models.prompt_formats import prompt_format
from tests.convert.checkpoints import CONFIGS, write_checkpoint
from tests.support.daemon import Daemon
from tests.support.parrot import write_parrot
from tests.support.tiny_families import write_family

END = "<|endoftext|>"
GLM = [END, "[gMASK]", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Yes?"},
    {"role": "user", "content": "One\r\n\r\nTwo"},
]
TRANSCRIPT = "System: Be brief.\nUser: Hi\nAssistant: Yes?\nUser: One\r\n\r\nTwo\nAssistant:"
WORLD = "System: Be brief.\n\nUser: Hi\n\nAssistant: Yes?\n\nUser: One\nTwo\n\nAssistant:"
# The architecture, the control tokens, the file's template, and the prompt that CHAT has to give.
FAMILIES = {
    "gpt2": ("gpt2", [END], None, TRANSCRIPT),
    "pythia": ("gptneox", [END], None, TRANSCRIPT),
    "stablelm": ("stablelm", [END], None, TRANSCRIPT),
    "stablelm2": (
        *("stablelm", [END, "<|im_start|>", "<|im_end|>"], None),
        "".join(f"<|im_start|>{it['role']}\n{it['content']}<|im_end|>\n" for it in CHAT)
        + "<|im_start|>assistant\n",
    ),
    "stablelm-tuned": (
        *("gptneox", [END, "<|SYSTEM|>", "<|USER|>", "<|ASSISTANT|>"], None),
        "<|SYSTEM|>Be brief.<|USER|>Hi<|ASSISTANT|>Yes?<|USER|>One\r\n\r\nTwo<|ASSISTANT|>",
    ),
    "open-assistant": (
        *("gptneox", [END, "<|system|>", "<|prompter|>", "<|assistant|>"], None),
        f"<|system|>Be brief.{END}<|prompter|>Hi{END}<|assistant|>Yes?{END}"
        f"<|prompter|>One\r\n\r\nTwo{END}<|assistant|>",
    ),
    "rwkv6": ("rwkv6", ["<s>"], None, WORLD),
    "rwkv7": ("rwkv7", ["<s>"], "rwkv-world", WORLD),
    "chatglm3": (
        *("chatglm", [*GLM, "sop"], None),
        "[gMASK]sop<|system|>\n Be brief.<|user|>\n Hi<|assistant|>\n Yes?"
        "<|user|>\n One\r\n\r\nTwo<|assistant|>",
    ),
    "glm4": (
        *("chatglm", [*GLM, "<sop>"], None),
        "[gMASK]<sop><|system|>\nBe brief.<|user|>\nHi<|assistant|>\nYes?"
        "<|user|>\nOne\r\n\r\nTwo<|assistant|>",
    ),
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("families")) as daemon:
        yield daemon


def add(daemon, folder, name):
    architecture, controls, template, _ = FAMILIES[name]
    if name not in daemon.listed():
        path = write_family(folder / "model.gguf", architecture, controls, template=template)
        daemon.add(name, path, threads=1)
    return name


def streamed(daemon, model, **fields):
    """The reply to CHAT, why it ended, and its usage."""
    *chunks, last = daemon.openai.chat.completions.create(
        model=model,
        messages=CHAT,
        stream=True,
        stream_options={"include_usage": True},
        **{"temperature": 0, "max_tokens": 16} | fields,
    )
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return text, chunks[-1].choices[0].finish_reason, last.usage


def tokens_of(daemon, model, text):
    return daemon.http.post("/tokenize", json={"model": model, "content": text}).json()["tokens"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_chat_is_put_in_the_familys_form(daemon, tmp_path, family):
    model, prompt = add(daemon, tmp_path, family), FAMILIES[family][-1]
    text, reason, usage = streamed(daemon, model, logprobs=True)
    assert (len(text), reason) == (16, "length")
    assert usage.prompt_tokens == len(tokens_of(daemon, model, prompt))
    assert text == daemon.text(model, prompt, max_tokens=16) != daemon.text(model, max_tokens=16)
    is_base_model = prompt == TRANSCRIPT
    assert daemon.listed()[model]["kind"] == ("completion" if is_base_model else "chat")


@pytest.mark.parametrize(
    ("family", "end"),
    [
        ("rwkv6", "\n"),
        ("rwkv7", "\n"),
        ("chatglm3", "<|user|>"),
        ("glm4", "<|observation|>"),
        ("stablelm-tuned", "<|USER|>"),
        ("open-assistant", "<|prompter|>"),
    ],
)
def test_a_reply_ends_where_the_next_turn_would_begin(daemon, tmp_path, family, end):
    model = add(daemon, tmp_path, family)
    (token,) = tokens_of(daemon, model, end)
    assert streamed(daemon, model, logit_bias={token: 100})[:2] == ("", "stop")


def test_a_base_model_does_not_speak_for_the_user(daemon, tmp_path):
    path = write_parrot(tmp_path / "p.gguf", [" Hello", "\nUs", "er:", " Bye"], template="")
    path.write_bytes(path.read_bytes().replace(b"<|im_start|>", b"<|no_chats|>"))
    daemon.add("parrot", path)
    assert streamed(daemon, "parrot")[:2] == ("Hello", "stop")


def test_a_files_own_template_is_kept_and_still_gets_the_familys_ends():
    form = prompt_format("chatglm", "{{ messages }}", GLM)
    assert form.template == "{{ messages }}" and "<|user|>" in form.ends


@pytest.mark.parametrize("variant", ["stablelm2", "gptj"])
def test_a_converted_checkpoint_generates(daemon, tmp_path, variant):
    folder = write_checkpoint(tmp_path / variant, CONFIGS[variant])
    daemon.run("import", folder, "--name", f"converted-{variant}")
    daemon.set(f"converted-{variant}", threads=1)
    text, _, usage = streamed(daemon, f"converted-{variant}", extra_body={"ignore_eos": True})
    assert text and usage.completion_tokens == 16


def test_an_old_ggml_file_is_told_what_to_get_instead(daemon, tmp_path):
    (tmp_path / "ggml-model-q4_0.bin").write_bytes(b"lmgg" + bytes(4096))
    message = daemon.refuses("import", tmp_path / "ggml-model-q4_0.bin")
    assert "old ggml format" in message and "GGUF build" in message and "rockling pull" in message
