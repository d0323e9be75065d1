"""A chat's prompt as its model would read it: the count of its tokens, and its text."""

from dataclasses import dataclass

from appliance.chat.renderer.client import Renderer
from appliance.core.errors import UnsupportedError
from appliance.core.request import Chat, Request
from appliance.engines.tasks import GENERATE
from appliance.engines.tokenization import ESCAPED
from appliance.home_assistant.assist import Assist
from appliance.models.model import Model
from appliance.serving.admission import admit, check_task, needs_of
from appliance.serving.prompting import Prompter, as_shown
from appliance.serving.work import Result, Work
from appliance.settings.appliance import Config
from appliance.workers.lease import Lease


@dataclass(eq=False)
class _AboutPrompt(Work[Result]):
    """A question about a chat without images, on a model that runs here."""

    _request: Request
    _renderer: Renderer

    async def admit(self, model: Model, config: Config) -> None:
        check_task(model, GENERATE, self.model)
        admit(self._request, model, config)

    async def _shown(self, lease: Lease) -> tuple[Prompter, Chat]:
        request = as_shown(self._request, await Assist.recognise(self._request), lease.model)
        [chat] = request.prompts
        assert isinstance(chat, Chat)
        return Prompter(self._renderer, request, lease, self.stats), chat


class TokenCount(_AboutPrompt[int]):
    async def start(self, lease: Lease, attempt: int) -> int:
        prompter, chat = await self._shown(lease)
        return await prompter.count(chat)


class PromptText(_AboutPrompt[str]):
    async def admit(self, model: Model, config: Config) -> None:
        await super().admit(model, config)
        if model.remote:
            raise UnsupportedError(
                f"{model.name} runs on another server, which has its template. Ask that one.",
                param="model",
            )
        if "images" in needs_of(self._request, model):
            raise UnsupportedError(
                "A prompt's text cannot hold an image. Leave it out of `messages`.",
                param="messages",
            )

    async def start(self, lease: Lease, attempt: int) -> str:
        prompter, chat = await self._shown(lease)
        return ESCAPED.sub(r"\1", await prompter.text(chat))
