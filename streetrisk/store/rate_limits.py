"""Request counts for rate limiting. Processes sum their counts in Redis, and count separately without it."""

import threading
from collections import Counter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streetrisk.store.redis_client import OptionalRedis

_COUNTER_TTL_S = 120


class RequestCounter:
    """Each caller's number of requests in the current minute."""

    def __init__(self, redis: OptionalRedis | None) -> None:
        self._redis = redis
        self._lock = threading.Lock()
        self._minute = 0
        self._total_counts: Counter[str] = Counter()
        self._unsynced_counts: Counter[str] = Counter()

    def count_request(self, caller: str, minute: int) -> tuple[int, int]:
        """Count one request. Return the caller's last known total, and how many requests await `sync_with_redis`."""
        with self._lock:
            if minute != self._minute:
                self._minute = minute
                self._total_counts = Counter()
                self._unsynced_counts = Counter()
            self._total_counts[caller] += 1
            if self._redis is not None:
                self._unsynced_counts[caller] += 1
            return self._total_counts[caller], self._unsynced_counts[caller]

    def sync_with_redis(self, caller: str) -> None:
        """Add the caller's unsynced requests to the count in Redis, and adopt the total of all processes."""
        if self._redis is None:
            return
        with self._lock:
            redis_key = f"streetrisk:rate:{self._minute}:{caller}"
            # If the minute changes during the call to Redis, the result must not reach the new counts.
            total_counts = self._total_counts
            unsynced_count = self._unsynced_counts.pop(caller, 0)

        def increment_total(redis: Any) -> Any:
            return redis.pipeline().incrby(redis_key, unsynced_count).expire(redis_key, _COUNTER_TTL_S).execute()[0]

        if shared_total := self._redis.call_or_none(increment_total):
            with self._lock:
                total_counts[caller] = max(total_counts[caller], shared_total)
