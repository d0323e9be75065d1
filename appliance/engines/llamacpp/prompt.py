"""From each kind of prompt to the tokens that the model reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from appliance.core.errors import InvalidRequestError, prompt_too_long
from appliance.core.request import Infill
from appliance.engines.llamacpp import image_tokens
from appliance.engines.llamacpp.vision import Projector, Tile
from appliance.engines.llamacpp.vocabulary import LlamaVocabulary
from appliance.engines.prompt_cache.prefix import common_length
from appliance.engines.protocol import Generate
from appliance.engines.tokenization import prompt_tokens, split_at_images


@dataclass
class Prompt:
    tokens: list[int]
    # By the index of their first cell in `tokens`.
    tiles: dict[int, Tile] = field(default_factory=dict)
    dropped: int = 0


def of_text(command: Generate, vocabulary: LlamaVocabulary, context: int) -> Prompt:
    if isinstance(command.prompt, Infill):
        return Prompt(vocabulary.encode_infill(command.prompt.prefix, command.prompt.suffix))
    tokens, dropped = prompt_tokens(command, vocabulary, context)
    if not tokens and vocabulary.bos >= 0:
        return Prompt([vocabulary.bos])
    return Prompt(tokens, dropped=dropped)


def with_images(
    command: Generate, vocabulary: LlamaVocabulary, context: int, projector: Projector
) -> Prompt:
    if not isinstance(command.prompt, str) or command.echo:
        raise InvalidRequestError("Images go with text, and cannot be echoed. Send them in a chat.")
    opening, *texts = split_at_images(command.prompt, len(command.images))
    prompt = Prompt(vocabulary.encode(opening, add_special=True))
    for image, text in zip(command.images, texts, strict=True):
        if len(prompt.tokens) >= context:  # Each further image would cost time and memory.
            raise prompt_too_long(f"more than {len(prompt.tokens)}", context)
        for part in projector.lay_out(image, command.max_pixels):
            if isinstance(part, Tile):
                prompt.tiles[len(prompt.tokens)] = part
                prompt.tokens += part.cells
            else:
                prompt.tokens.append(part)
        prompt.tokens += vocabulary.encode(text, add_special=False)
    if not image_tokens.is_text(prompt.tokens[-1]):  # Only a token yields logits.
        prompt.tokens += vocabulary.encode_plain("\n")
    return prompt


def branch_points(
    command: Generate, tokens: list[int], vocabulary: LlamaVocabulary
) -> Iterator[int]:
    """Where later prompts are likely to go another way: after the preamble, and the last turn."""
    turn_ends = [place for place, token in enumerate(tokens[:-1], 1) if token in vocabulary.ends]
    yield from turn_ends[-1:]
    if command.preamble and isinstance(command.prompt, str):
        preamble = vocabulary.encode(command.prompt[: command.preamble], add_special=True)
        yield common_length(preamble[:-1], tokens)  # Its last token may merge with a question.
    else:
        yield from turn_ends[:1]
