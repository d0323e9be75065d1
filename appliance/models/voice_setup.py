"""The models that "Set up voice" pulls for each language."""

import re

from msgspec import Struct

from appliance.core.errors import InvalidRequestError

# Each language in its own words, and a Piper voice of medium quality with a single speaker.
_VOICES = {
    "Català": "ca_ES-upc_ona",
    "Čeština": "cs_CZ-jirka",
    "Dansk": "da_DK-talesyntese",
    "Deutsch": "de_DE-thorsten",
    "English (US)": "en_US-ljspeech",
    "English (UK)": "en_GB-cori",
    "Español": "es_ES-davefx",
    "Français": "fr_FR-siwis",
    "Italiano": "it_IT-paola",
    "Magyar": "hu_HU-anna",
    "Nederlands": "nl_NL-pim",
    "Norsk": "no_NO-talesyntese",
    "Polski": "pl_PL-gosia",
    "Português": "pt_BR-faber",
    "Română": "ro_RO-mihai",
    "Slovenčina": "sk_SK-lili",
    "Suomi": "fi_FI-harri",
    "Svenska": "sv_SE-nst",
    "Tiếng Việt": "vi_VN-vais1000",
    "Türkçe": "tr_TR-dfki",
    "Ελληνικά": "el_GR-rapunzelina",
    "Русский": "ru_RU-irina",
    "Українська": "uk_UA-lada",
    "العربية": "ar_JO-kareem",
    "हिन्दी": "hi_IN-pratham",
    "中文": "zh_CN-huayan",
}


class VoiceSetup(Struct, frozen=True):
    # Such as en-US.
    language: str
    name: str
    # What to pull.
    transcription: str
    speech: str


SETUPS = [
    VoiceSetup(
        language=voice.partition("-")[0].replace("_", "-"),
        name=name,
        # The smaller ones hear little but English well.
        transcription="whisper-base" if voice.startswith("en_") else "whisper-small",
        speech=f"piper-{voice.lower()}-medium",
    )
    for name, voice in _VOICES.items()
]


def setup_for(language: str) -> VoiceSetup:
    """That of the same region, or else of the same language."""
    # Browsers and Home Assistant name Norwegian by its two written forms.
    tag = re.sub(r"^n[bn]\b", "no", language.strip().lower().replace("_", "-"))
    alike = [it for it in SETUPS if it.language.partition("-")[0] == tag.partition("-")[0]]
    if not alike:
        raise InvalidRequestError(
            f"No voice is suggested for {language[:40]!r}. Pull whisper-small, and any of Piper's "
            "voices as piper-VOICE.",
            param="language",
        )
    return next((it for it in alike if it.language.lower() == tag), alike[0])
