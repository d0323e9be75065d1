import ast
import re
from pathlib import Path

import pytest

import appliance
from appliance.api.panel.filters import FILTERS
from appliance.api.panel.wording import reword

# No page may do these.
FOR_A_TERMINAL = r"engine install|admin-link|node|serve"


def messages():
    """The texts of the modules that name a command, with `x` for what is filled in."""
    package = Path(appliance.__file__).parent
    for path in package.rglob("*.py"):
        is_for_others = any(path.is_relative_to(package / it) for it in ("cli", "api/ollama"))
        if is_for_others or "rockling " not in (source := path.read_text()):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        pieces = {it for node in nodes if isinstance(node, ast.JoinedStr) for it in node.values}
        for node in set(nodes) - docstrings - pieces:
            if isinstance(node, ast.JoinedStr):
                yield "".join(it.value if type(it) is ast.Constant else "x" for it in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_no_message_sends_the_owner_to_a_terminal_for_what_a_page_does():
    command = re.compile(rf"(?<![\w/.-])rockling (?!{FOR_A_TERMINAL})[a-z]{{2}}")
    with_commands = [message for message in messages() if command.search(message)]
    assert len(with_commands) > 80
    assert [it for it in map(reword, with_commands) if command.search(it)] == []


def test_no_message_names_an_option_that_is_a_field_on_a_page():
    option = re.compile(r"--(quant|engine|tokenizer|key)\b")
    with_options = [it for it in messages() if " " in it and option.search(it)]
    assert len(with_options) > 10
    assert [it for it in map(reword, with_options) if option.search(it)] == []


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "Lower its context: rockling set qwen2.5 context=N. `memory_limit_mb` bounds this.",
            "Lower its context: change “Context” on the model's page. "
            "“Memory limit (MB)” bounds this.",
        ),
        ("Run: rockling config raise_clocks=true", "Turn on “Raise clocks” under Settings."),
        (
            "Use an adapter, or: rockling set MODEL engine=llamacpp",
            "Use an adapter, or set “Engine” to llamacpp on the model's page.",
        ),
        ("Remove a model with `rockling rm`.", "Remove a model with “Delete” on its page."),
        ("None: `rockling catalogue` lists some.", "None: the catalogue lists some."),
        ("It failed. `rockling show x` says why.", "It failed. The model's page says why."),
        ("Check oidc_issuer.", "Check “OIDC issuer”."),
        (
            "`keys[0].added` is not valid: Expected `int | null`, got `str`.",
            "`keys[0].added` is not valid: it has to be a whole number.",
        ),
        (
            "`digest` is not valid: Expected `str` matching regex '^[0-9a-f]{64}$'.",
            "`digest` is not valid: it is not written as it has to be.",
        ),
    ],
)
def test_a_message_is_put_in_the_pages_words_once(message, shown):
    assert reword(message) == shown == reword(shown)


@pytest.mark.parametrize(
    "message",
    [
        "Run: rockling engine install rkllm",
        "There is no model 'rockling rm top_k'.",
        """There is no model "it's top_k (max_tools)".""",
        "The server says: “Expected `int` for top_k”",
        "Cannot use /srv/max_tools or top_k.gguf.",
    ],
)
def test_the_owners_own_text_and_a_terminals_job_stay(message):
    assert reword(message) == message


def test_an_apps_own_fields_are_not_made_into_settings():
    shown = FILTERS["refusal"]("`messages` or `max_tokens` is at fault. See `allowed_hosts`.")
    assert shown.striptags() == "messages or max_tokens is at fault. See “Allowed hosts”."
