"""The prompt cache on disk: seeing it and clearing it."""

import asyncio

from litestar import delete, get

from appliance.api.admin.cache_view import CacheView, ModelCacheView
from appliance.api.http_request import HttpRequest
from appliance.engines.prompt_cache.folder import entries_in
from appliance.models.model import Model
from appliance.serving.prompt_cache import CacheManager


def _view(caching: CacheManager, models: list[Model]) -> CacheView:
    folder, limits, shares = caching.folder, caching.limits, []
    for model in models:
        places = (folder.place_of(file.path) for file in model.files)
        if entries := [entry for place in places for entry in entries_in(place).values()]:
            tokens, size = sum(len(it.prefix) for it in entries), sum(it.size for it in entries)
            shares.append(ModelCacheView(model.name, len(entries), tokens, size))
    return CacheView(
        enabled=limits.enabled,
        folder=limits.folder,
        size=sum(share.size for share in shares),
        quota=limits.quota,
        written_today=folder.written_today(),
        daily_budget=limits.daily,
        models=shares,
    )


@get("/cache")
async def show_cache(request: HttpRequest) -> CacheView:
    """What the prompt cache holds on disk, and how much it may."""
    return await asyncio.to_thread(
        _view, request.services.caching, request.services.library.listed()
    )


@delete("/cache")
async def clear_cache(request: HttpRequest) -> None:
    """Forget every prompt, in memory and on disk."""
    await request.services.caching.clear()


ROUTES = [show_cache, clear_cache]
