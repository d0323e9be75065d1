"""Finding the settings under which llama.cpp tokenises as the checkpoint's own tokenizer does.

GGUF cannot hold the rules that split text into words, only the name of a set built into
llama.cpp. A wrong name gives a model that runs but reads badly, so each is tried on samples.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import gguf
from tokenizers import Tokenizer

from appliance.core.errors import BadModelError
from appliance.models.convert import native
from appliance.models.convert.architectures import PULL_A_GGUF
from appliance.models.convert.checkpoint import damaged, read_text
from appliance.models.convert.vocabulary import Vocabulary
from appliance.models.convert.writing import write_header

SAMPLES = (
    "Turn off the kitchen lights, then tell me what's on tomorrow's list.",
    "I'M SURE THEY'LL come; we've said she'd o'clock 'quoted' don't DON'T 'Tis",
    "Meter 7 read 1234567.89 kWh on 2031-04-05 at 06:30, up 12% (1,000 or 10000)   42\n  3rd x86",
    "def toggle(lamp_id):\n\tif lamps[lamp_id].isOn:\n        return HTTPError(404)  # off\n\n\n",
    "a  b   c    d \n e\r\n\r\nf\t\tg!\n\nh?\n/i.\n//j \u00a0k   ",
    '{"room": "hall", "on": true}, <a href="https://example.org/a_b?c=1">$5...</a> --x ==> `y`',
    "Schalte die Küchenbeleuchtung aus. ¿Qué tiempo hará mañana? L'été à Orléans, Đà Nẵng",
    "Выключи свет на кухне. Σβήσε το φως. أطفئ الضوء في المطبخ ١٢٣",
    "请关掉厨房的灯。現在は25度です、エアコンをOFFにして。부엌 불을 꺼 줘",
    "रसोई की बत्ती बंद कर दो ปิดไฟในครัว",
    "Done ✅ 🙂🙂 👩\u200d🔧 21°C ½ m² → “yes” — €9",
)

# Each try takes a second or so, so the common ones come first.
_PRE_TOKENIZERS = (
    *("gpt-2", "qwen2", "smollm", "llama-bpe", "tekken", "dbrx", "gpt-4o", "qwen35"),
    *("deepseek-llm", "deepseek-coder", "deepseek-v3", "falcon", "seed-coder", "bloom", "viking"),
)
_TAKE_WHOLE_WORDS_FIRST = {"llama-bpe", "tekken"}


def match_tokenizer(vocabulary: Vocabulary, folder: Path, scratch: Path) -> Vocabulary:
    expected, bare = reference_tokens(folder / "tokenizer.json", SAMPLES)
    vocabulary = _with_added_ends(vocabulary, expected[0], bare)
    closest = list(SAMPLES)
    for candidate in _candidates(vocabulary):
        actual = _llama_cpp_tokens(candidate, scratch / "vocabulary.gguf")
        differing = [text for text, a, b in zip(SAMPLES, actual, expected, strict=True) if a != b]
        if not differing:
            return candidate
        closest = min(closest, differing, key=len)
    raise mismatch(closest[0])


def mismatch(sample: str) -> BadModelError:
    return BadModelError(
        f"llama.cpp cannot tokenise as this checkpoint's tokenizer does; they differ on "
        f"{sample[:200]!r}. {PULL_A_GGUF}"
    )


def reference_tokens(path: Path, samples: Sequence[str]) -> tuple[list[list[int]], list[int]]:
    """The tokens of every sample, and of the first with nothing added around it."""
    try:
        settings = Tokenizer.from_str(read_text(path))
        settings.padding = settings.truncation = None
        tokenizer = settings.compile()
        bare = tokenizer.encode(samples[0], add_special_tokens=False).ids
        return [tokenizer.encode(text).ids for text in samples], bare
    except ValueError as error:
        raise damaged(path.name, error) from error


def _with_added_ends(vocabulary: Vocabulary, full: list[int], bare: list[int]) -> Vocabulary:
    """tokenizer_config.json's add_bos_token is often absent or wrong, so go by the output."""
    if full[: len(bare)] != bare:
        vocabulary = replace(vocabulary, add_begin=True, begin=full[0])
    if len(full) > len(bare) + vocabulary.add_begin:
        ends = list(dict.fromkeys([full[-1], *vocabulary.ends]))
        vocabulary = replace(vocabulary, add_end=True, ends=ends)
    return vocabulary


def _candidates(vocabulary: Vocabulary) -> list[Vocabulary]:
    if vocabulary.sentencepiece:
        return [replace(vocabulary, add_space=add_space) for add_space in (True, False)]
    # Whether whole words come first shows only on rare words, which the samples may lack.
    names = sorted(
        _PRE_TOKENIZERS,
        key=lambda name: (name in _TAKE_WHOLE_WORDS_FIRST) != vocabulary.whole_words_first,
    )
    return [replace(vocabulary, pre_tokenizer=name) for name in names]


def _llama_cpp_tokens(vocabulary: Vocabulary, path: Path) -> list[list[int]]:
    writer = gguf.GGUFWriter(None, "llama")  # Any architecture will do for a vocabulary alone.
    vocabulary.describe(writer)
    write_header(writer, path)
    return native.tokenize(path, SAMPLES)
