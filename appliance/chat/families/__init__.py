"""The ways in which models write tool calls, one module each."""

from appliance.chat.families.call_list import Granite3, Phi4Mini
from appliance.chat.families.chatglm3 import ChatGlm3
from appliance.chat.families.family import Family
from appliance.chat.families.gemma import Gemma
from appliance.chat.families.generic import Generic
from appliance.chat.families.harmony import Harmony
from appliance.chat.families.hermes import Hermes, SmolLm3
from appliance.chat.families.lfm2 import Lfm2
from appliance.chat.families.llama3 import Llama3
from appliance.chat.families.mistral import Mistral, MistralList
from appliance.chat.families.qwen_xml import QwenXml

GENERIC = Generic()
# The first that recognises a template has it.
_IN_ORDER = (
    *(QwenXml(), SmolLm3(), Hermes(), Llama3(), Mistral(), MistralList(), Gemma(), Lfm2()),
    *(ChatGlm3(), Granite3(), Phi4Mini(), Harmony()),
)
FAMILIES: dict[str, Family] = {family.name: family for family in (*_IN_ORDER, GENERIC)}


def family_of(template: str) -> Family:
    return next(family for family in FAMILIES.values() if family.recognises(template))
