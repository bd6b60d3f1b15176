"""A Redis client that tolerates outages. Redis holds only data that can be recomputed."""

import logging
import time
from collections.abc import Callable
from typing import Any

import redis

_TIMEOUT_S = 0.25
# How long calls are skipped after a failure, so that an outage does not add a timeout to every request.
_PAUSE_S = 5

_log = logging.getLogger(__name__)


class OptionalRedis:
    def __init__(self, url: str) -> None:
        self._redis = redis.Redis.from_url(
            url, retry=None, socket_timeout=_TIMEOUT_S, socket_connect_timeout=_TIMEOUT_S
        )
        self._retry_time_s = 0.0

    def call_or_none(self, command: Callable[[redis.Redis], Any]) -> Any:
        """Return the result of `command`, or None if it fails or another call failed in the last `_PAUSE_S`."""
        if time.monotonic() < self._retry_time_s:
            return None
        try:
            return command(self._redis)
        except redis.RedisError as error:
            self._retry_time_s = time.monotonic() + _PAUSE_S
            _log.warning("Redis is unavailable, continuing without it: %s", error)
            return None

    def close(self) -> None:
        self._redis.close()
