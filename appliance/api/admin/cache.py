"""The prefix cache on disk: seeing it and clearing it."""

import asyncio

from litestar import delete, get

from appliance.api.admin.cache_view import CacheView, ModelCacheView
from appliance.api.http_request import Call
from appliance.engines.prompt_cache.folder import entries_in
from appliance.models.model import Model
from appliance.serving.prompt_cache import Caching


def _view(caching: Caching, models: list[Model]) -> CacheView:
    folder, allowance, shares = caching.folder, caching.allowance, []
    for model in models:
        places = (folder.place_of(file.path) for file in model.files)
        if entries := [entry for place in places for entry in entries_in(place).values()]:
            tokens, size = sum(len(it.prefix) for it in entries), sum(it.size for it in entries)
            shares.append(ModelCacheView(model.name, len(entries), tokens, size))
    return CacheView(
        enabled=allowance.enabled,
        folder=allowance.folder,
        size=sum(share.size for share in shares),
        quota=allowance.quota,
        written_today=folder.written_today(),
        daily_budget=allowance.daily,
        models=shares,
    )


@get("/cache")
async def show_cache(request: Call) -> CacheView:
    """What the prefix cache holds on disk, and how much it may."""
    return await asyncio.to_thread(_view, request.parts.caching, request.parts.library.listed())


@delete("/cache")
async def clear_cache(request: Call) -> None:
    """Forget every prompt, in memory and on disk."""
    await request.parts.caching.clear()


ROUTES = [show_cache, clear_cache]
