"""What can be refused before a model is loaded or kept busy."""

from typing import Literal

from appliance.chat.history import prefill
from appliance.core.errors import (
    BadModelError,
    InvalidRequestError,
    TooLargeError,
    UnsupportedError,
    prompt_too_long,
)
from appliance.core.request import Chat, Infill, NamedTool, Prompt, Request
from appliance.core.units import MB, format_size
from appliance.engines.priority import tokens_in
from appliance.engines.protocol import Ability
from appliance.engines.tasks import GENERATE, Task
from appliance.models.model import Model
from appliance.models.names import parse_reference
from appliance.settings.appliance import Config
from appliance.workers.plans import Needs


def check_task(model: Model, task: Task | None, name: str) -> None:
    """`name` is what the caller wrote, perhaps with an adapter."""
    if model.problem:
        raise BadModelError(model.problem, param="model")
    if task and (model.task is not task or (task is not GENERATE and "+" in name)):
        only = f" It only {model.task.verb}." if model.task and model.task is not task else ""
        raise UnsupportedError(
            f"{name[:128]!r} is not a model for {task.noun}.{only} Choose one that is; "
            "`rockling catalogue` lists some.",
            param="model",
        )


def check_count(what: str, count: int, config: Config, setting: str) -> None:
    if count > (limit := getattr(config, setting)):
        raise InvalidRequestError(
            f"`{what}` comes to {count}, and the limit is {limit}. Ask for fewer, or raise it: "
            f"rockling config {setting}=N",
            param=what,
        )


def admit(request: Request, model: Model, config: Config) -> None:
    check_count("n", request.n, config, "max_choices")
    if len(request.prompts) > 1:
        check_count("prompt", request.choices, config, "max_waiting")
    for prompt in request.prompts:
        if isinstance(prompt, Chat):
            _check_tools(prompt, config)
            _check_images(prompt, model, config)
            _check_prefill(prompt, request)
        # To trim a plain text the engine has to read all of it, so that stays within bounds.
        if model.settings.replying.overflow == "refuse" or isinstance(prompt, str | Infill):
            check_length(model, prompt)


def needs_of(request: Request, model: Model) -> Needs:
    wanted: dict[Ability | Literal["images"], object] = {
        "adapters": parse_reference(request.model).adapter or model.default_adapter,
        "echo": request.echo,
        "images": any(isinstance(prompt, Chat) and prompt.images for prompt in request.prompts),
        "infill": any(isinstance(prompt, Infill) for prompt in request.prompts),
        "logit_bias": request.logit_bias,
        "logprobs": request.logprobs is not None,
    }
    return frozenset(need for need, asked in wanted.items() if asked)


def likely_unread(prompt: Prompt) -> int:
    """In tokens. All of a chat but its last message is likely to be in the prompt cache."""
    match prompt:
        case Chat(messages):
            return tokens_in(message.content for message in messages[-1:])
        case Infill(prefix, suffix):
            return tokens_in((prefix, suffix))
        case str():
            return tokens_in((prompt,))
        case _:
            return len(prompt)


def longest_text(model: Model) -> int:
    """In characters: a longer text cannot fit, however it is tokenised."""
    return max(model.context(file) * file.info.longest_token for file in model.files)


def check_length(model: Model, prompt: Prompt) -> None:
    context = max(map(model.context, model.files))
    match prompt:
        case list() if len(prompt) >= context:
            raise prompt_too_long(str(len(prompt)), context)
        case Chat(messages) if len(messages) > context:
            raise prompt_too_long(f"at least {len(messages)}", context)
        case Chat(messages):
            characters = sum(len(message.content) for message in messages)
        case Infill(prefix, suffix):
            characters = len(prefix) + len(suffix)
        case str():
            characters = len(prompt)
        case _:
            return
    if characters > (longest := longest_text(model)):
        raise prompt_too_long(f"at least {-(-characters * context // longest)}", context)


def skipped_tools(prompt: Prompt) -> str:
    """Short enough for a header."""
    names = prompt.skipped_tools[:16] if isinstance(prompt, Chat) else []
    return ", ".join(dict.fromkeys(name[:40] for name in names))


def _check_tools(chat: Chat, config: Config) -> None:
    check_count("tools", len(chat.tools), config, "max_tools")
    choice, names = chat.tool_choice, [tool.name for tool in chat.tools]
    if isinstance(choice, NamedTool):
        lacks_skipped = choice.name in chat.skipped_tools and choice.name not in names
    else:
        lacks_skipped = choice == "required" and bool(chat.skipped_tools) and not names
    if lacks_skipped:
        raise UnsupportedError(
            f"`tool_choice` requires a built-in or free-form tool ({skipped_tools(chat)}), and "
            "Rockling has only functions with a JSON schema. Turn that tool off in the app.",
            param="tool_choice",
        )
    if isinstance(choice, NamedTool) and choice.name not in names:
        raise InvalidRequestError(
            f"`tool_choice` names {choice.name[:128]!r}, which is missing from `tools`. "
            "Add it there, or choose another.",
            param="tool_choice",
        )
    if choice == "required" and not names:
        raise InvalidRequestError(
            "`tool_choice` requires a call, but `tools` is empty. Offer a tool, or leave it out.",
            param="tools",
        )


def _check_prefill(chat: Chat, request: Request) -> None:
    """A caller who counts on it would glue a fresh answer onto its own beginning of one."""
    if chat.continues and chat.last_reply and not prefill(chat, request.schema):
        raise UnsupportedError(
            "`messages` ends with an assistant turn, which cannot be continued if it has calls or "
            "images, or under a schema or a required call. End with a user turn.",
            param="messages",
        )


def _check_images(chat: Chat, model: Model, config: Config) -> None:
    for image in chat.images:
        if not any(file.sees_images for file in model.files):
            raise UnsupportedError(
                f"{model.name} cannot see images. Choose a vision model; `rockling catalogue` "
                "lists some.",
                param="model",
            )
        if len(image.data) > config.max_image_mb * MB:
            raise TooLargeError(
                f"An image has {format_size(len(image.data))}, and the limit is "
                f"{config.max_image_mb} MB. Shrink it, or: rockling config max_image_mb=N"
            )
