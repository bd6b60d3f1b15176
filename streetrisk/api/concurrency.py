"""Concurrency control for routes: limits on memory-intensive work, and coalescing of identical reads."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from anyio import CapacityLimiter
from fastapi import Depends, Request

_DEFAULT_CAPACITY = 2


def get_limiter(request: Request, name: str, capacity: int = _DEFAULT_CAPACITY) -> CapacityLimiter:
    """Return the app's limiter for the kind of work `name`. Call it on the event loop.

    A limiter keeps a burst of requests from exhausting memory or threads. Each kind of work has a separate one, so that
    an upload never waits for an export.
    """
    limiters: dict[str, CapacityLimiter] = request.app.state.limiters
    if name not in limiters:
        limiters[name] = CapacityLimiter(capacity)
    return limiters[name]


async def _hold_route_limiter(request: Request) -> AsyncIterator[None]:
    async with get_limiter(request, request.scope["route"].path):
        yield


def limit_concurrency() -> Any:
    """Return a dependency that limits the concurrent calls of a route. Sending the response is outside the limit."""
    return Depends(_hold_route_limiter, scope="function")


class RequestCoalescer:
    """An async read that concurrent callers share.

    Each caller gets the result of a read that started after its call, so no result is stale.
    """

    def __init__(self, read_value: Callable[[], Awaitable[str]]) -> None:
        self._read_value = read_value
        self._lock = asyncio.Lock()
        self._pending_read: asyncio.Task[str] | None = None

    async def __call__(self) -> str:
        if self._pending_read is None:
            self._pending_read = asyncio.create_task(self._run_pending_read())
        return await asyncio.shield(self._pending_read)

    async def _run_pending_read(self) -> str:
        async with self._lock:
            self._pending_read = None
            return await self._read_value()
