"""Routes for the health checks, the metrics and the list of models."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streetrisk.api.dependencies import AppContext
from streetrisk.service.admin.health import Readiness
from streetrisk.service.models import detectors

router = APIRouter(tags=["service"])


@router.get("/healthz", operation_id="alive_healthz_get")
async def check_liveness() -> dict[str, str]:
    """Return 200 while the process is running. No key is required."""
    return {"status": "ok"}


@router.get("/readyz", operation_id="ready_readyz_get")
def check_readiness(request: Request) -> Readiness:
    """Return 503 unless the database responds and the file store is writable. No key is required."""
    readiness: Readiness = request.app.state.check_readiness()
    return readiness


@router.get("/metrics", response_class=PlainTextResponse, operation_id="metrics_metrics_get")
def get_metrics(request: Request) -> Response:
    """Return Prometheus metrics: the requests and memory of this process, and the jobs and workers of all."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/models")
def list_models(context: AppContext) -> list[detectors.ModelInfo]:
    """List the detectors and their cards. The operator selects the active one with `streetrisk models use`."""
    return detectors.list_models(context)
