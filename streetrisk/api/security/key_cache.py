"""An API process's cache of the valid access keys."""

import asyncio
import math
import time

from fastapi.concurrency import run_in_threadpool

from streetrisk.logs import KEY_PREFIX
from streetrisk.service.admin.access_keys import KeyInfo, hash_key, load_valid_keys
from streetrisk.service.context import Context

CACHE_TTL_S = 1.0


class AccessKeyCache:
    def __init__(self, context: Context, *, is_shared: bool) -> None:
        # Never reset to False: revoking the last key must not open a running service.
        self.is_key_required = is_shared
        self._context = context
        self._keys_by_digest: dict[str, KeyInfo] = {}
        self._refresh_time = -math.inf
        self._refresh_task: asyncio.Task[None] | None = None

    async def find_key(self, key: str | None) -> KeyInfo | None:
        """Return the record of `key` if it is valid. Concurrent callers share one refresh of the cache."""
        digest = hash_key(key) if key and key.startswith(KEY_PREFIX) else ""
        is_expired = time.monotonic() - self._refresh_time >= CACHE_TTL_S
        # An unknown key may have been created since the last refresh.
        if is_expired or (digest and digest not in self._keys_by_digest):
            if self._refresh_task is None or self._refresh_task.done():
                self._refresh_task = asyncio.create_task(self._refresh_keys())
            await asyncio.shield(self._refresh_task)
        return self._keys_by_digest.get(digest)

    async def _refresh_keys(self) -> None:
        self._keys_by_digest = await run_in_threadpool(load_valid_keys, self._context)
        self._refresh_time = time.monotonic()
        if self._keys_by_digest:
            self.is_key_required = True
