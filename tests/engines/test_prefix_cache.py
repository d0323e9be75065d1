from hypothesis import given
from hypothesis import strategies as st

from appliance.engines.prefix_cache import Prefix, PrefixCache

TOKENS = st.lists(st.integers(0, 1), min_size=1, max_size=6).map(tuple)
VARIANTS = st.sampled_from([None, "adapter"])
PREFIXES = st.builds(
    lambda variant, tokens, rewinds: Prefix(variant, tokens, 0 if rewinds else len(tokens)),
    *(VARIANTS, TOKENS, st.booleans()),
)


def fill(cache, prefixes):
    for prefix in prefixes:
        cache.reserve(prefix, len(prefix.tokens))


@given(st.lists(PREFIXES), VARIANTS, TOKENS)
def test_with_room_it_finds_the_longest_prefix_ever_saved(prefixes, variant, tokens):
    cache = PrefixCache(10**6)
    fill(cache, prefixes)
    shared = [
        (sum(prefix.tokens[: n + 1] == tokens[: n + 1] for n in range(len(tokens))), prefix.floor)
        for prefix in prefixes
        if prefix.variant == variant
    ]
    assert cache.best(variant, tokens)[0] == max(
        (n for n, floor in shared if n >= floor), default=0
    )


@given(st.lists(PREFIXES), st.integers(0, 12))
def test_it_never_holds_more_than_its_capacity(prefixes, capacity):
    cache = PrefixCache(capacity)
    for prefix in prefixes:
        fill(cache, [prefix])
        assert cache.size <= capacity


def test_the_least_recently_used_goes_first():
    first, second, third = (Prefix(None, (token, token)) for token in range(3))
    cache = PrefixCache(4)
    fill(cache, [first, second])
    cache.use(first)
    fill(cache, [third])
    assert [cache.best(None, p.tokens)[0] for p in (first, second, third)] == [2, 0, 2]
