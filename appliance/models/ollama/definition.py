"""What a Modelfile, a manifest and /api/create all say about a model, and the settings it means."""

import difflib
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from appliance.core.errors import InvalidRequestError
from appliance.settings.declarations import declarations
from appliance.settings.model import GROUPS, Sampling
from appliance.settings.ollama_names import OLLAMA_NAMES

DIGEST = "sha256[:-]([0-9a-f]{64})"
Digest = Annotated[str, Meta(pattern=f"^{DIGEST}$", max_length=71)]

# By Ollama's names. No other setting can be reached, since a registry's parameters are untrusted.
PARAMETERS = OLLAMA_NAMES | {name: name for name in (*Sampling.__struct_fields__, "stop")}
# Ollama has or had these, and nothing here answers to them.
_WITHOUT_EFFECT = (
    *("num_keep", "num_gqa", "main_gpu", "numa", "low_vram", "f16_kv", "logits_all", "vocab_only"),
    *("tfs_z", "penalize_newline", "draft_num_predict"),
    *("rope_frequency_base", "rope_frequency_scale"),
)
_SETTINGS = declarations(GROUPS)


class Turn(Struct, frozen=True):
    role: str
    content: str = ""


class Definition(Struct, frozen=True, kw_only=True):
    # A model's name, or else blobs by the names of their files.
    base: str = field(name="from", default="")
    files: dict[str, Digest] = {}
    adapters: dict[str, Digest] = {}
    quantize: str = ""
    system: str = ""
    template: str = ""
    parameters: dict[str, Any] = {}
    messages: list[Turn] = []
    license: str | list[str] = ""

    @property
    def license_text(self) -> str:
        return self.license if isinstance(self.license, str) else "\n".join(self.license)

    @property
    def jinja_template(self) -> str:
        """Go's templates have no statements in braces and percent signs."""
        return self.template if "{%" in self.template else ""

    def settings(self) -> dict[str, object]:
        """Checked, and without the template. None stands for a setting's default."""
        turns = [f"{turn.role.lower()}: {turn.content}" for turn in self.messages]
        texts = {"system": self.system, "messages": turns}
        settings = {name: _SETTINGS[name].check(value) for name, value in texts.items() if value}
        for name, value in self.parameters.items():
            settings |= setting_for(name, value)
        return settings

    def notices(self) -> list[str]:
        idle = ", ".join(name for name in self.parameters if name in _WITHOUT_EFFECT)
        return [f"Rockling has no use for {idle}."] if idle else []

    def without_faults(self) -> tuple["Definition", list[str]]:
        """For a finished model, which should not be lost to one parameter. Tells what was."""
        sound, notices = {}, []
        for name, value in self.parameters.items():
            try:
                setting_for(name, value)
                sound[name] = value
            except InvalidRequestError:
                notices.append(f"Its parameter {name[:40]} = {str(value)[:40]} is left out.")
        turns = [turn for turn in self.messages if turn.role in ("system", "user", "assistant")]
        if turns != self.messages:
            notices.append("Its messages from tools are left out.")
        return replace(self, parameters=sound, messages=turns), notices


def setting_for(parameter: str, value: object) -> dict[str, object]:
    """One setting, or none."""
    if parameter in _WITHOUT_EFFECT:
        return {}
    if parameter not in PARAMETERS:
        ours = (name for name, setting in PARAMETERS.items() if setting == parameter)
        near = [*ours, *difflib.get_close_matches(parameter, PARAMETERS, n=1)]
        hint = f"Did you mean {near[0]}?" if near else f"There are: {', '.join(PARAMETERS)}."
        raise InvalidRequestError(
            f"There is no parameter {parameter[:80]!r}. {hint}", param="parameters"
        )
    name = PARAMETERS[parameter]
    # These mean "no limit", or "choose for me".
    if value is None or (name in ("max_tokens", "batch_size") and str(value) in ("0", "-1", "-2")):
        return {name: None}
    if name == "stop" and isinstance(value, str):
        value = [value]
    return {name: _SETTINGS[name].check(value)}


def sha256_in(digest: str) -> str:
    return digest[len("sha256:") :]
