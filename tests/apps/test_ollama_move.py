"""A store that the real Ollama has made, and Ollama's command line managing Rockling's models."""

import re
from functools import partial

import httpx
import pytest

from bench.errors import BenchError
from bench.processes import run
from bench.servers.ollama import Ollama
from tests.convert.checkpoints import write_checkpoint
from tests.support.daemon import Daemon
from tests.support.loopback_hub import LoopbackHub
from tests.support.tiny_models import write_gguf, write_lora

pytestmark = pytest.mark.apps

MARIO = '''\
# Made from the plain one.
FROM {base}
TEMPLATE """{{{{ .System }}}} USER: {{{{ .Prompt }}}}"""
SYSTEM """
You are "Mario", the plumber.
Answer in Italian: sì.
"""
PARAMETER num_ctx 384
PARAMETER num_predict 7
PARAMETER temperature 0.3
PARAMETER stop "USER: "
PARAMETER stop <|end|>
MESSAGE user Who are you?
MESSAGE assistant It's-a me!
LICENSE Free for plumbers.
'''


@pytest.fixture(scope="module")
def real(tmp_path_factory, tiny_file):
    server = Ollama(tmp_path_factory.mktemp("ollama"))
    server.install(tiny_file, threads=1)
    with server.running():
        yield server


@pytest.fixture(scope="module")
def rockling(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("moved")) as daemon:
        daemon.configure(allowed_managers="127.0.0.1")
        yield daemon


@pytest.fixture
def ollama(real, tmp_path):
    def ollama(server, *arguments, modelfile=None):
        if modelfile:
            (tmp_path / "Modelfile").write_text(modelfile)
            arguments += ("--file", tmp_path / "Modelfile")
        settings = real.environment() | {"OLLAMA_HOST": server.url}
        return run([real.command()[0], *arguments], **settings).stdout

    return ollama


def shown(server, name):
    response = httpx.post(f"{server.url}/api/show", json={"model": name}, trust_env=False)
    facts = response.raise_for_status().json()
    parameters = sorted(line.split(maxsplit=1) for line in facts["parameters"].splitlines())
    return facts["system"], parameters, facts["messages"], facts["license"]


def names(table):
    return {row.split()[0].lower() for row in table.splitlines()[1:]}


def test_a_store_comes_over_with_the_same_system_text_and_limits(
    ollama, real, rockling, tiny_file, tmp_path
):
    lora = write_lora(tmp_path / "lora.gguf", seed=1)
    ollama(real, "create", "plain:1b", modelfile=f"FROM {tiny_file}")
    ollama(real, "create", "me/Mario", modelfile=MARIO.format(base="plain:1b"))
    ollama(real, "create", "pirate", modelfile=f"FROM plain:1b\nADAPTER {lora}")

    assert "Did not" not in rockling.run("import", real.home)
    assert names(ollama(real, "list")) <= names(ollama(rockling, "list"))
    assert shown(rockling, "me/Mario") == shown(real, "me/Mario")
    body = {"model": "me/Mario", "prompt": "Hi", "stream": False, "options": {"temperature": 0}}
    assert rockling.http.post("/api/generate", json=body).json()["eval_count"] == 7
    assert rockling.loaded()["me/mario"]["context"] == 384
    assert rockling.text("pirate") != rockling.text("plain:1b")
    [file] = rockling.get("/models/pirate")["files"]
    assert (real.home / "models" / "blobs" / f"sha256-{file['sha256']}").samefile(file["path"])

    (tmp_path / "Modelfile").write_text(ollama(real, "show", "me/Mario", "--modelfile"))
    rockling.run("import", tmp_path / "Modelfile", "--name", "luigi")
    assert shown(rockling, "luigi") == shown(real, "me/Mario")


def test_create_cp_show_and_rm(ollama, real, rockling, tmp_path):
    [path] = write_gguf(tmp_path / "own.gguf", seed=2)
    for server in (real, rockling):
        ollama(server, "create", "made", modelfile=MARIO.format(base=path))
    ollama(rockling, "cp", "made", "copied")
    text = ollama(rockling, "show", "copied", "--modelfile")
    ollama(rockling, "create", "remade", modelfile=text)
    assert shown(rockling, "remade") == shown(rockling, "copied") == shown(real, "made")
    assert rockling.text("remade") == rockling.text("made")
    assert rockling.worker("remade") == rockling.worker("made")
    assert "Free for plumbers." in ollama(rockling, "show", "remade", "--license")
    ollama(rockling, "rm", "made", "copied")
    assert {"made", "copied", "remade"} & rockling.listed().keys() == {"remade"}


def test_create_converts_and_quantises(ollama, rockling, tmp_path):
    write_checkpoint(tmp_path / "checkpoint")
    create = partial(ollama, rockling, "create")
    create("whole", "--quantize", "f16", modelfile="FROM ./checkpoint")
    create("small", "--quantize", "q8_0", modelfile="FROM whole")
    assert re.search(r"quantization +F16", ollama(rockling, "show", "whole"))
    assert re.search(r"quantization +Q8_0", ollama(rockling, "show", "small"))


def test_pull(ollama, rockling, tiny_file):
    with LoopbackHub() as hub:
        source = hub.add_ollama_model("acme/m:1b", model=tiny_file.read_bytes(), system=b"Hi.")
        ollama(rockling, "pull", source)
    assert ollama(rockling, "show", source, "--system").strip() == "Hi."


def test_create_from_another_address_is_refused_with_the_setting(ollama, rockling, tiny_file):
    rockling.configure(allowed_managers="")
    with pytest.raises(BenchError, match=r"allowed_managers=127\.0\.0\.1"):
        ollama(rockling, "create", "refused", modelfile=f"FROM {tiny_file}")
    rockling.configure(allowed_managers="127.0.0.1")
