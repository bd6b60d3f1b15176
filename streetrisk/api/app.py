"""The app factory."""

from importlib.metadata import version
from typing import Any

from cachetools.func import ttl_cache
from fastapi import Depends, FastAPI
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.types import ASGIApp

from streetrisk.api.concurrency import RequestCoalescer
from streetrisk.api.dependencies import reject_unknown_parameters
from streetrisk.api.middleware.access_control import AccessControlMiddleware
from streetrisk.api.middleware.body_limits import BodyLimitMiddleware
from streetrisk.api.middleware.cors import ReadOnlyCorsMiddleware
from streetrisk.api.middleware.telemetry import TelemetryMiddleware
from streetrisk.api.options import FORM_LIMITS
from streetrisk.api.problems import PROBLEM_RESPONSES, register_error_handlers
from streetrisk.api.routes import area_jobs, areas, clips, imagery, jobs, ogc, panoramas, risk, status, tiles, viewer
from streetrisk.api.security.credentials import UrlKeyMiddleware
from streetrisk.service.admin.health import JobMetrics, check_readiness
from streetrisk.service.context import Context
from streetrisk.service.layers.tiles import get_tile_version

# Routes are matched in this order, so the most requested come first.
ROUTERS = (
    tiles.router,
    risk.router,
    ogc.router,
    panoramas.router,
    clips.router,
    area_jobs.router,
    imagery.router,
    areas.router,
    jobs.router,
    status.router,
    viewer.router,
)

_DESCRIPTION = """Estimates of where pedestrian crashes are likely, and of the factors behind them.

Slow operations are jobs. The response is 202 with a `Location` header or, with `?wait=SECONDS`, the job's result.
Errors are problem documents (RFC 9457) with a message, a stable `code` and the names of the `parameters` to change.
A shared service requires an access key, which its operator creates with `streetrisk keys create`."""


def create_app(context: Context, *, is_shared: bool = False) -> ASGIApp:
    """Build the app with its middleware. The caller closes `context` and runs the workers.

    `is_shared` states that other machines can reach the app, which makes access keys mandatory.
    """
    settings = context.settings
    api = _create_api(context)
    # From the innermost middleware to the outermost.
    app: ASGIApp = BodyLimitMiddleware(api, settings.max_upload_mb)
    app = AccessControlMiddleware(app, context, is_shared=is_shared or bool(settings.public_url))
    # Outside access control and the error handlers, so that other origins can read a 401 or a 500 too.
    app = ReadOnlyCorsMiddleware(app, settings.trusted_origins)
    app = UrlKeyMiddleware(app)
    return TelemetryMiddleware(app, api.state.metrics)


def _create_api(context: Context) -> FastAPI:
    api = _StreetriskApi(
        title="streetrisk",
        version=version("streetrisk"),
        description=_DESCRIPTION,
        responses=PROBLEM_RESPONSES,
        docs_url=None,
        redoc_url=None,
        form_limits=FORM_LIMITS,
        lifespan=lambda _: context.database.open_async_pool(),
    )
    api.state.context = context
    api.state.limiters = {}
    # Cached, because the readiness route needs no key and each check writes a file.
    api.state.check_readiness = ttl_cache(ttl=1)(lambda: check_readiness(context))
    api.state.tile_version = RequestCoalescer(lambda: get_tile_version(context))
    api.state.metrics = CollectorRegistry()
    api.state.metrics.register(JobMetrics(context))
    ProcessCollector(registry=api.state.metrics)
    for router in ROUTERS:
        # GIS tools append extra parameters to tile URLs, and the `/ogc` routes validate theirs separately.
        dependencies = [Depends(reject_unknown_parameters)] if router.prefix.startswith("/v1") else []
        api.include_router(router, dependencies=dependencies)
    register_error_handlers(api)
    return api


class _StreetriskApi(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the bearer scheme to the schema. A middleware checks the keys, so FastAPI cannot infer it."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"key": []}, {}]}
