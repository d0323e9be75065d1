"""What the text after `rockling pull` means. Nothing here touches the network."""

import re
from collections.abc import Iterable
from posixpath import basename, dirname
from urllib.parse import quote

import httpx
import msgspec

from appliance.core.errors import InvalidRequestError
from appliance.models import catalogue
from appliance.models.formats.filenames import all_parts, as_quant, quant_in, whole_name
from appliance.models.formats.registry import ADDRESS_SUFFIXES
from appliance.models.sources import urls

_OLLAMA_REGISTRY = "https://registry.ollama.ai"

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co", "www.hf.co")
_OLLAMA_HOSTS = ("ollama.com", "www.ollama.com", "ollama.ai", "registry.ollama.ai")
_HUB_VIEWS = ("tree", "blob", "resolve", "raw")
_WORD = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_HUB_KEY = re.compile(
    r"hf\.co/(?P<repository>[^/]+/[^/@:]+)(@(?P<revision>refs/[^/]+/[^/:]+|[^/:]+))?"
    r"(?P<path>/.+?)?(?P<tag>:\w+)?"
)
# What a server may take only with its capitals: a repository's name on the Hub, and a tag.
_CASED = re.compile(r"(?<=^hf\.co)/[^/]+/[^/@:]+|:[\w.-]+$")
_LONGEST_SOURCE = 8192
_VOICES = "rhasspy/piper-voices"
_VOICE = re.compile(r"piper-([a-z]{2,3})[_-]([a-z]{2})-(\w+)-(x_low|low|medium|high)")


class Source(msgspec.Struct, frozen=True):
    # Equal for all spellings of one thing, and free of credentials.
    key: str
    # What the model is called unless the owner says otherwise.
    name: str
    quant: str | None


class CatalogueSource(Source, frozen=True):
    entry: catalogue.CatalogueEntry


class HubSource(Source, frozen=True):
    repository: str
    revision: str = "main"
    # A file or a folder in the repository.
    path: str = ""


class RegistrySource(Source, frozen=True):
    registry: str
    repository: str
    tag: str


class WebSource(Source, frozen=True):
    # As typed, secrets included.
    url: httpx.URL


def parse_source(text: str, quant: str | None = None) -> Source:
    text = text.strip().strip("\"'`<>“”„\u2018\u2019").strip()
    if len(text) > _LONGEST_SOURCE or not text.isprintable():
        raise _unrecognised()
    quant = _checked_quant(quant) if quant else None
    if re.match(r"https?://", text, re.IGNORECASE):
        return _from_url(text, quant)
    if re.match(r"[/~.]|file:|[a-z]:\\", text, re.IGNORECASE):
        raise _local_path()
    if scheme := re.match(r"(?!hf:)([a-z][a-z0-9+.-]{0,31})://", text, re.IGNORECASE):
        raise InvalidRequestError(
            f"Rockling does not fetch {scheme[1].lower()}:// addresses, only http:// and https://. "
            "Download the file some other way, and use `rockling import PATH`."
        )
    text = re.sub(r"\s*([/:])\s*", r"\1", text).rstrip("/")
    if hub_uri := re.match(r"hf:(//)?", text, re.IGNORECASE):
        return _from_hub_path(text[hub_uri.end() :].split("/"), quant)
    first, slash, _ = text.partition("/")
    if slash and (re.search(r"[.:]", first) or first.lower() == "localhost"):
        return _from_host(text, quant)
    return _from_name(text, quant)


def respelled(key: str, examples: Iterable[str]) -> str:
    """`key` with the capitals of the first address among `examples` that has the same names."""
    text = " ".join(examples)

    def spelling(name: re.Match[str]) -> str:
        found = re.search(rf"{re.escape(name[0])}(?![\w.-])", text, re.IGNORECASE | re.ASCII)
        return (found or name)[0]

    return key if "://" in key else _CASED.sub(spelling, key)


def key_of(spelled: str) -> str:
    """Undoes `respelled`."""
    return spelled if "://" in spelled else _CASED.sub(lambda name: name[0].lower(), spelled)


def address_of(key: str) -> str:
    """What to pull to get the source with this key. Most keys are that themselves."""
    hub = _HUB_KEY.fullmatch(key)
    if not hub or not (hub["revision"] or hub["path"]):
        return key
    place = quote(hub["revision"] or "main", safe="") + quote(hub["path"] or "")
    return f"https://hf.co/{hub['repository']}{hub['tag'] or ''}/tree/{place}"


def _from_name(text: str, quant: str | None) -> Source:
    path, tag = _split_tag(text)
    if path.lower().endswith(ADDRESS_SUFFIXES):
        raise _local_path()
    if "/" in path:
        # Both hubs write user/model, but only Ollama has tags such as 1.7b.
        if not tag or as_quant(tag) or tag.lower().endswith(ADDRESS_SUFFIXES):
            return _from_hub_path(text.split("/"), quant)
    elif path.lower().startswith("piper-"):
        return _from_voice(path.lower(), tag or quant)
    elif entry := catalogue.find(path.lower()):
        if tag:
            quant = _agreed(_checked_quant(tag), quant)
        return CatalogueSource(_tagged(entry.name, quant), _name(path, tag), quant, entry)
    return _from_registry(_OLLAMA_REGISTRY, text, quant)


def _from_voice(text: str, quant: str | None) -> HubSource:
    if not (voice := _VOICE.fullmatch(text)):
        raise InvalidRequestError(
            "A voice is named by its language, speaker and quality, as in "
            f"piper-en_US-ljspeech-medium. They are listed at hf.co/{_VOICES}."
        )
    _require_quant_in("f32", quant)
    stem = "{}_{}-{}-{}".format(*voice.groups())
    return HubSource(f"piper-{stem}", f"piper-{stem}", None, _VOICES, path=f"{stem}.onnx")


def _from_host(text: str, quant: str | None) -> Source:
    """An address that starts with a host and has no scheme."""
    if not (url := urls.parse_url(f"https://{text}")):
        raise _unrecognised()
    text = f"{'http' if urls.is_loopback(url.host) else 'https'}://{text}"
    path = url.path.strip("/")
    if url.host in _HUB_HOSTS + _OLLAMA_HOSTS or path.lower().endswith(ADDRESS_SUFFIXES):
        return _from_url(text, quant)
    if url.userinfo or url.query:
        raise _unrecognised()
    return _from_registry(urls.origin(httpx.URL(text)), path, quant)


def _from_url(text: str, quant: str | None) -> Source:
    if not (url := urls.parse_url(text)):
        raise _unrecognised()
    segments = urls.segments(url)
    if url.host in _HUB_HOSTS:
        if file := url.params.get("show_file_info"):
            segments = [*segments[:2], "blob", "main", file]
        return _from_hub_path(segments, quant)
    if url.host in _OLLAMA_HOSTS:
        return _from_registry(_OLLAMA_REGISTRY, "/".join(segments[:2]), quant)
    if _is_on_own_hub(url, segments):
        return _from_hub_path(segments, quant)
    public = urls.without_secrets(url)
    if public.params.get("download") in ("true", "1"):
        public = public.copy_remove_param("download")
    file = whole_name(basename(url.path.rstrip("/")))
    _require_quant_in(file, quant)
    return WebSource(str(public), _name(file or url.host), None, url)


def _is_on_own_hub(url: httpx.URL, segments: list[str]) -> bool:
    """Whether this is a repository's page or file at HF_ENDPOINT."""
    if urls.origin(url) != urls.hub_address():
        return False
    if len(segments) == 2:
        return not url.path.lower().endswith(ADDRESS_SUFFIXES)
    return len(segments) > 3 and segments[2] in _HUB_VIEWS


def _from_hub_path(segments: list[str], quant: str | None) -> HubSource:
    if len(segments) < 2 or segments[0].lower() in ("datasets", "spaces", "collections"):
        raise InvalidRequestError(
            "That is not a model on Hugging Face. Give its address as user/repository."
        )
    user, (model, tag), rest = segments[0], _split_tag(segments[1]), segments[2:]
    model = model.removesuffix(".git")
    revision, path = "main", ""
    if len(rest) > 1 and rest[0] in _HUB_VIEWS:
        revision, path = rest[1], "/".join(rest[2:])
    elif rest and rest[-1].lower().endswith(ADDRESS_SUFFIXES):
        path = "/".join(rest)
    if not all(_WORD.fullmatch(word) for word in (user, model, *revision.split("/"))):
        raise _unrecognised()
    if label := as_quant(tag):
        tag = quant = _agreed(label, quant)
    elif tag:
        path, tag = tag, quant_in(tag) or ""
    if path.lower().endswith((".gguf", ".rkllm")):
        _require_quant_in(path, quant)
        path, quant = all_parts(path)[0], None
    elif path.lower().endswith((".safetensors", ".json", ".md")):
        path = dirname(path)
    key = f"hf.co/{user}/{model}".lower()
    if key == f"hf.co/{_VOICES}" and path.endswith(".onnx") and revision == "main":
        return _from_voice(f"piper-{basename(path).removesuffix('.onnx').lower()}", quant)
    key += f"@{revision}" * (revision != "main") + f"/{path.lower()}" * bool(path)
    name, repository = _name(model, tag), catalogue.spelling_of(f"{user}/{model}")
    return HubSource(_tagged(key, quant), name, quant, repository, revision, path)


def _from_registry(registry: str, text: str, quant: str | None) -> RegistrySource:
    path, tag = _split_tag(text)
    words = path.lower().split("/")
    if len(words) > 2 or not all(_WORD.fullmatch(word) for word in (*words, tag or "latest")):
        raise _unrecognised()
    _require_quant_in(tag, quant)
    repository = "/".join(["library", *words][-2:])
    key = _tagged(f"{registry.partition('://')[2]}/{repository}", tag.lower())
    return RegistrySource(key, _name(words[-1], tag), None, registry, repository, tag or "latest")


def _split_tag(text: str) -> tuple[str, str]:
    path, _, tag = text.partition(":")
    return path, "" if tag.lower() == "latest" else tag


def _tagged(text: str, tag: str | None) -> str:
    return f"{text}:{tag}" if tag else text


def _name(title: str, tag: str = "") -> str:
    stem = re.sub(r"[-_.](gguf|rkllm)$", "", title.lower())
    return _tagged(_slug(stem) or "model", _slug(tag.lower())).removesuffix(":latest")


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9._-]+", "-", text)[:80].strip("-._")


def _checked_quant(text: str) -> str:
    if label := as_quant(text):
        return label
    raise InvalidRequestError(
        f"{text[:40]!r} is not a quantisation. Use one such as q4_0, q4_k_m, q8_0 or f16.",
        param="quant",
    )


def _agreed(label: str, quant: str | None) -> str:
    if quant not in (None, label):
        raise InvalidRequestError(
            f"The source asks for {label} and --quant for {quant}. Leave one out.", param="quant"
        )
    return label


def _require_quant_in(name: str, quant: str | None) -> None:
    if quant and quant != quant_in(name):
        raise InvalidRequestError(
            f"That source is one finished file, so it cannot be had as {quant}. "
            f"Leave out --quant, or name the file or tag that holds {quant}.",
            param="quant",
        )


def _local_path() -> InvalidRequestError:
    return InvalidRequestError(
        "That looks like a path on disk. Use `rockling import PATH` for a local file or folder."
    )


def _unrecognised() -> InvalidRequestError:
    # The text is not repeated, since a mistyped URL may hold a password.
    return InvalidRequestError(
        "That is not a model's address. Give a catalogue name, a Hugging Face repository "
        "(user/repository), an Ollama name (qwen3:1.7b) or an http(s) URL; "
        "for a local file or folder use `rockling import PATH`."
    )
