"""The manual names only what exists."""

import functools
import re
import shlex
import subprocess
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from appliance.api import guards
from appliance.api.app import routes
from appliance.cli.main import rockling
from appliance.settings import appliance, model
from appliance.settings.declarations import declarations
from scripts import reference

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SETTINGS = {"set": declarations(model.GROUPS), "config": declarations(appliance.GROUPS)}
# Other programs' fields and settings, which Rockling never reads.
FOREIGN = {"best_of", "max_tool_calls", "model_context_window", "redacted_thinking"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@functools.cache
def tokens_of(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    titles = (tokens[at + 1].content for at, it in enumerate(tokens) if it.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    """Each as its file and anchor. Those to other sites cannot be followed from a test."""
    targets = (it.attrs.get("href") or it.attrs.get("src") for it in tokens_of(page))
    parts = (it.partition("#") for it in targets if it and not it.startswith("https://"))
    return [((page.parent / path).resolve() if path else page, at) for path, _, at in parts]


def code_of(page):
    pieces = (it.content for it in tokens_of(page) if it.type in ("code_inline", "fence"))
    return [line.strip() for piece in pieces for line in piece.replace("\\\n", "").splitlines()]


def faults_in(line):
    """What a `rockling` command names, and the program lacks."""
    command, words = rockling, shlex.split(re.sub(r"[][]", " ", line), comments=True)
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]*", words[0]):
        if (name := words.pop(0)) not in command.commands:
            return [name]
        command = command.commands[name]
    flags = {"--help", *(flag for it in command.params for flag in (*it.opts, *it.secondary_opts))}
    faults = [it for it in words if it.startswith("--") and it.partition("=")[0] not in flags]
    if known := SETTINGS.get(command.name):
        named = (match[1] for word in words if (match := re.match("([a-z_]+)=", word)))
        faults += [name for name in named if name not in known]
    return faults


@functools.cache
def words_in_the_source():
    listed = ["git", "grep", "-hoE", r"\w+", "--", ":!*.md", ":!*/test_docs.py"]
    return set(subprocess.check_output(listed, cwd=ROOT, text=True).split())


def test_the_reference_is_up_to_date():
    for page, text in reference.pages().items():
        assert page.read_text() == text, "run `make docs`"


def test_the_reference_names_every_route_for_apps():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    for_apps = next(router for router in routes() if guards.apps in router.guards)
    for route in for_apps.routes:
        assert re.sub("{.*}", "", route.path) in text


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in links_of(page):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file), file


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {file for file, _ in links_of(page) if file.suffix == ".md"} - {*reached}
    assert sorted(reached) == PAGES


@each_page
def test_commands_and_their_settings_exist(page):
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    for line in code_of(page):
        if command := re.match(r"(?:sudo )?rockling (.*)", line):
            assert not faults_in(command[1]), line
        if target := re.match(r"(?:\w+=\S+ )*make (?:-\w )?([a-z][\w-]*)", line):
            assert target[1] in targets, line


def test_a_wrong_command_would_be_noticed():
    assert faults_in("key make app") == ["make"]
    assert faults_in("pull NAME --quality q4_0") == ["--quality"]
    assert faults_in("set NAME context=1 require_keys=true") == ["require_keys"]


@each_page
def test_settings_named_by_themselves_exist(page):
    known = SETTINGS["set"] | SETTINGS["config"]
    form = r"(?!rockling_)([a-z]+(?:_[a-z0-9]+)+|ROCKLING_\w+)(=\S*)?"
    names = {name[1] for line in code_of(page) if (name := re.fullmatch(form, line))}
    # What looks like one may also be a variable, or a field of an API.
    assert not names - known.keys() - words_in_the_source() - FOREIGN


def test_the_guide_stays_short():
    assert sum(len(page.read_text().split()) for page in ROOT.glob("docs/guide/*.md")) <= 8000
