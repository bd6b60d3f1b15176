"""A cache of rendered tiles, in the process or in Redis. Keys include the data version, so no entry is ever stale."""

import threading
from typing import TYPE_CHECKING, Protocol

from cachetools import LRUCache

if TYPE_CHECKING:
    from streetrisk.store.redis_client import OptionalRedis

_ENTRY_OVERHEAD_BYTES = 300
_REDIS_KEY_PREFIX = "streetrisk:tile:"
_REDIS_TTL_S = 3600


class TileCache(Protocol):
    is_in_process: bool
    """True if `get` and `put` do no I/O, and so may run on the event loop."""

    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, tile: bytes) -> None: ...


def open_tile_cache(size_mb: int, redis: OptionalRedis | None) -> TileCache:
    """Use `redis` if there is one, or else `size_mb` of memory. A size of 0 disables both."""
    return _RedisCache(redis) if redis and size_mb else _MemoryCache(size_mb * 2**20)


class _MemoryCache:
    is_in_process = True

    def __init__(self, max_bytes: int) -> None:
        self._tiles: LRUCache[str, bytes] = LRUCache(max_bytes, lambda tile: len(tile) + _ENTRY_OVERHEAD_BYTES)
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._lock:
            return self._tiles.get(key)

    def put(self, key: str, tile: bytes) -> None:
        with self._lock:
            if self._tiles.getsizeof(tile) <= self._tiles.maxsize:
                self._tiles[key] = tile


class _RedisCache:
    """A cache that processes share. While Redis is down, every lookup is a miss."""

    is_in_process = False

    def __init__(self, redis: OptionalRedis) -> None:
        self._redis = redis

    def get(self, key: str) -> bytes | None:
        tile: bytes | None = self._redis.call_or_none(lambda redis: redis.get(_REDIS_KEY_PREFIX + key))
        return tile

    def put(self, key: str, tile: bytes) -> None:
        self._redis.call_or_none(lambda redis: redis.set(_REDIS_KEY_PREFIX + key, tile, ex=_REDIS_TTL_S))
