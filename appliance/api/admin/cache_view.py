"""The prompt cache, as the management API shows it."""

from msgspec import Struct


class ModelCacheView(Struct):
    name: str
    entries: int
    tokens: int
    size: int


class CacheView(Struct):
    enabled: bool
    folder: str
    # In bytes.
    size: int
    quota: int
    written_today: int
    daily_budget: int
    models: list[ModelCacheView]
