"""The daemon's messages in the panel's words.

A message is written once, for a terminal. Here its commands become the controls that do the same,
and its settings their labels. A command that no page can stand in for stays as it is.
"""

import re
from collections.abc import Container

from appliance.api.panel.forms import label
from appliance.settings import appliance, model
from appliance.settings.declarations import declarations

_SETTING = "|".join(declarations((*appliance.GROUPS, *model.GROUPS)))
# In a refusal of an app's request, these are fields that it has sent, and no page's.
REQUEST_FIELDS = model.names_in(model.Sampling, model.Replying) - {"cut"} | {"keep_alive"}

_CONTROLS = {
    "activity": "the Activity page",
    "adapter": "“Adapters” on the model's page",
    "alias": "“Aliases” on the model's page",
    "catalogue": "the catalogue",
    "config": "the Settings page",
    "connect": "“On another machine” under Models",
    "doctor": "“Health” on the Overview",
    "downloads": "“Downloads” under Models",
    "engine list": "“Engines” under Settings",
    "import": "“From this device” under Models",
    "key": "“Keys” under Apps",
    "list": "the Models page",
    "ps": "the Overview",
    "pull": "“Add a model” under Models",
    "rm": "“Delete” on its page",
    "set": "the model's settings",
    "show": "the model's page",
    "status": "the Overview",
    "stop": "“Unload” under Models",
    "try": "“House commands” on the model's page",
    "use": "“Activate” under Models",
}
# The options of `pull`, `import` and `connect`, and the verb that no page uses.
_PHRASES = {
    "with --key": "with the right key",
    "with --quant": "under “Quantisation”",
    "Use --quant": "Set “Quantisation” to",
    "--quant": "“Quantisation”",
    "without --engine": "with “Engine” on automatic",
    "with `--tokenizer DIR` naming a good copy": "together with a good copy",
    "with --tokenizer DIR naming a folder that has": "together with",
    "pull it again": "install it again",
    "pull or import": "download or upload",
    "pulling it": "downloading it",
    "pulled or imported": "downloaded or uploaded",
    "Pull the model": "Download the model",
    "Import it": "Upload it",
    "or import it": "or upload it",
    "repeat the command": "try again",
    "Jinja text, or a file as template=@FILE": "Jinja text",
}
_PINS = {"true": "press “Pin”", "false": "press “Unpin”"}
_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a group of values",
}
_BOUNDS = {">=": "at least", "<=": "at most", ">": "over", "<": "under"}

# Without backticks, a command runs to the end of its sentence.
_COMMAND = rf"rockling (?P<command>{'|'.join(_CONTROLS)})\b(?P<rest>[^`]*?)"
_END = r"(?:`|(?=\.? *$|\. ))"
_PIECES = re.compile(
    r"""(?P<quoted>(?<![\w`])(?:'[^']*'|"[^"]*")(?!\w)|“[^”]*”)"""
    rf"|(?P<lead>(?:(?<= )or|\b(?:[Rr]un|Use|[Tt]ry)| with|, as in)?: |Run )?`?{_COMMAND}{_END}"
    rf"|`(?P<assigned>{_SETTING})=(?P<value>[^`]*)`"
    rf"|`(?P<named>{_SETTING})`"
    rf"|(?<![^ (])(?=[a-z]+_)(?P<bare>{_SETTING})(?![\w=/-]|\.\w)"
    rf"|(?<![\w-])(?P<phrase>{'|'.join(_PHRASES)})(?!\w)"
    r"|(?<![^ ])(?P<pull>[Pp]ull)(?= (?:a|again|another|its?)\b)"
    r"|Expected `(?P<type>\w+)[^`]*`(?P<demand>.*?)(?:, got `[^`]*`)?(?=\.$|\. |$)"
)


def reword(message: str, kept: Container[str] = ()) -> str:
    """What is in quotes is someone else's, and stays. So do the names in `kept`."""
    return _PIECES.sub(lambda it: it[0] if it["named"] in kept else _reworded(it), message)


def _reworded(piece: re.Match[str]) -> str:
    if piece["command"]:
        return _without_command(piece)
    if piece["assigned"]:
        return f"“{label(piece['assigned'])}” to {piece['value']}"
    if setting := piece["named"] or piece["bare"]:
        return f"“{label(setting)}”"
    if piece["phrase"]:
        return _PHRASES[piece["phrase"]]
    if piece["pull"]:
        return "download" if piece["pull"].islower() else "Download"
    if piece["type"]:
        return _expectation(piece["type"], piece["demand"])
    return piece[0]


def _without_command(piece: re.Match[str]) -> str:
    """After a lead such as "Run:" comes what to do. Within a sentence, the control's name."""
    lead, after = piece["lead"] or "", piece.string[piece.end() :]
    control, action = _control(piece["command"], piece["rest"])
    verb = lead.strip(": ,")
    if not lead or (not verb and after.startswith(" ")):
        starts_sentence = piece.string[: piece.start()].endswith(". ")
        return _capitalised(control) if starts_sentence else lead + control
    # A command ends a message without a full stop, so that it can be copied.
    action += "" if after else "."
    if verb in ("", "with", "as in"):
        return f": {action}"
    if verb == "or":
        return f"or {action}"
    return action if verb.islower() else _capitalised(action)


def _capitalised(words: str) -> str:
    return words[0].upper() + words[1:]


def _control(command: str, arguments: str) -> tuple[str, str]:
    """Its name, and what to do with it."""
    control = _CONTROLS[command]
    if command in ("set", "config") and (change := re.search(r"(\w+)=(\S*)", arguments)):
        return _changing(change[1], change[2], command)
    if command == "pull" and re.fullmatch(r" [a-z]\S*", arguments):
        return control, f"enter `{arguments.strip()}` in {control}"
    return control, f"{'see' if command in ('doctor', 'status', 'show') else 'use'} {control}"


def _changing(name: str, value: str, command: str) -> tuple[str, str]:
    place = "under Settings" if command == "config" else "on the model's page"
    control = f"“{label(name)}” {place}"
    if name == "pinned" and value in _PINS:
        return control, f"{_PINS[value]} {place}"
    if name == "adapter" and not value:
        return control, f"set “Adapter” to (none) {place}"
    if value in ("true", "false"):
        return control, f"turn {'on' if value == 'true' else 'off'} {control}"
    if value.isupper():  # It stands for whatever the owner chooses.
        return control, f"change {control}"
    return control, f"set “{label(name)}” to {value} {place}" if value else f"empty {control}"


def _expectation(kind: str, demand: str) -> str:
    """For what msgspec says of a field."""
    if "regex" in demand:
        return "it is not written as it has to be"
    if not (bound := re.search(r"([<>]=?) (\S+)", demand)):
        return f"it has to be {_TYPES.get(kind, 'something else')}"
    return (
        f"{'its length' if 'length' in demand else 'it'} has to be {_BOUNDS[bound[1]]} {bound[2]}"
    )
