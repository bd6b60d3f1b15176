from streetrisk.store.tile_cache import open_tile_cache


def test_memory_cache_evicts_the_least_recently_used_tile_at_its_size_limit():
    cache = open_tile_cache(1, None)
    for key in "abc":
        cache.put(key, bytes(400_000))
    assert [cache.get(key) is not None for key in "abc"] == [False, True, True]


def test_size_zero_disables_the_cache():
    cache = open_tile_cache(0, None)
    cache.put("a", b"")
    assert cache.get("a") is None
