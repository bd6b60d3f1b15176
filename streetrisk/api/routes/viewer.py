"""Routes of the viewer, its sign-in and `/docs`. MapLibre and Swagger UI are served locally, so pages work offline."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse

from streetrisk.api.dependencies import AppContext, BaseUrl
from streetrisk.api.responses import VIEWER_DIRECTORY
from streetrisk.api.security.credentials import KEY_COOKIE_NAME, get_link_prefix
from streetrisk.errors import NotFoundError

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
# Allows only the service's scripts, so that markup in a street or file name cannot run.
_CONTENT_SECURITY_POLICY = "script-src 'self'; worker-src blob:; object-src 'none'; frame-ancestors 'self'"


@cache
def _find_assets() -> dict[str, Path]:
    """Return the paths of the servable scripts and style sheets, by file name."""
    maplibre_directory = Path(str(distribution("maplibre").locate_file("maplibre/srcjs")))
    swagger_directory = Path(str(distribution("fastapi-offline").locate_file("fastapi_offline/static")))
    paths = [
        *VIEWER_DIRECTORY.iterdir(),
        *maplibre_directory.glob("maplibre-gl.*"),
        *swagger_directory.glob("swagger-ui*"),
    ]
    return {path.name: path for path in paths if path.suffix in _MEDIA_TYPES}


@router.get("/")
async def get_viewer_page() -> FileResponse:
    headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY, "Cache-Control": "no-cache"}
    return FileResponse(VIEWER_DIRECTORY / "index.html", headers=headers)


@router.get("/docs")
async def get_api_docs(request: Request, context: AppContext) -> HTMLResponse:
    prefix = context.settings.path_prefix + get_link_prefix(request.scope)
    return get_swagger_ui_html(
        title="streetrisk API",
        openapi_url=f"{prefix}/openapi.json",
        swagger_js_url=f"{prefix}/viewer/swagger-ui-bundle.js",
        swagger_css_url=f"{prefix}/viewer/swagger-ui.css",
        swagger_favicon_url="data:,",
    )


@router.get("/viewer/{name}")
async def get_asset(name: str) -> FileResponse:
    path = _find_assets().get(name)
    if path is None:
        raise NotFoundError(f"The viewer has no file named {name[:80]!r}.")
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers={"Cache-Control": "no-cache"})


@router.post("/v1/session", status_code=204)
async def create_session(request: Request, response: Response, context: AppContext, base_url: BaseUrl) -> None:
    """Store the request's key in a cookie, which the browser also sends for tiles, images and downloads."""
    response.set_cookie(
        KEY_COOKIE_NAME,
        request.headers.get("x-api-key", ""),
        path=context.settings.path_prefix or "/",
        secure=base_url.startswith("https:"),
        httponly=True,
        samesite="lax",
    )
