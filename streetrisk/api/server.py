"""The HTTP server that runs the app."""

import sys
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from streetrisk.service.context import Context

# Longer than the 60 s idle timeout of most load balancers, so that the balancer closes an idle connection first.
_KEEP_ALIVE_TIMEOUT_S = 75


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, context: Context, stop_timeout_s: int) -> None:
        self._context = context
        super().__init__(
            uvicorn.Config(
                app,
                root_path=context.settings.path_prefix,
                timeout_graceful_shutdown=stop_timeout_s,
                timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_S,
                # psycopg does not support the default event loop of Windows.
                loop="asyncio:SelectorEventLoop" if sys.platform == "win32" else "auto",
                ws="none",
                log_config=None,
                access_log=False,
            )
        )

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Requests that are waiting for a job then get its URL at once, instead of a broken connection.
        self._context.is_stopping = True
        super().handle_exit(sig, frame)
