"""Routes for vector and PNG tiles, their TileJSON, and a MapLibre style."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from isal import igzip

from streetrisk.api.concurrency import get_limiter
from streetrisk.api.dependencies import AppContext, BaseUrl, LayerInPath
from streetrisk.api.security.route_policy import list_visible_layers
from streetrisk.geo.tiles.grid import Tile
from streetrisk.service.layers import maplibre_style, tiles
from streetrisk.service.layers.definitions import get_layer
from streetrisk.service.layers.features import compute_layer_bounds
from streetrisk.service.validation import check_area_name

router = APIRouter(prefix="/tiles", tags=["tiles"])

# Without a limit, a burst of tile requests would hold all of their rows in memory, and occupy every thread of the app.
_MAX_RENDERING_THREADS = 4
_MEDIA_TYPES = {"mvt": "application/vnd.mapbox-vector-tile", "png": "image/png"}
_TILE_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}},
    204: {"description": "A vector tile with no features. A PNG tile with no features is transparent."},
    304: {"description": "The tile still matches `If-None-Match`."},
}


@router.get("/{layer}/{z}/{x}/{y}.{format}", response_class=Response, responses=_TILE_RESPONSES)
async def get_tile(
    request: Request, layer: LayerInPath, z: int, x: int, y: int, format: Literal["mvt", "png"], area: str | None = None
) -> Response:
    """Return a tile of `cells`, `sites`, `corridors`, `crashes` or `panoramas`, for all areas or only for `area`."""
    tile_request = tiles.TileRequest(get_layer(layer), Tile(z, x, y), format, _check_optional_area(area))
    tile_version = await request.app.state.tile_version()
    # Clients may cache a tile, but must revalidate it.
    headers = {"ETag": f'W/"{tile_version}"', "Cache-Control": "no-cache", "Vary": "Accept-Encoding, Origin"}
    if f'"{tile_version}"' in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    limiter = get_limiter(request, "tile_rendering", _MAX_RENDERING_THREADS)
    content = await tiles.get_or_render_tile(request.app.state.context, tile_request, tile_version, limiter)
    if not content:
        return Response(status_code=204, headers=headers)
    if format == "mvt":
        if "gzip" in request.headers.get("accept-encoding", ""):
            headers["Content-Encoding"] = "gzip"
        else:
            content = igzip.decompress(content)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[format])


@router.get("/style.json")
def get_style(
    request: Request, context: AppContext, base_url: BaseUrl, area: str | None = None, plain: bool = False
) -> dict[str, Any]:
    """Return a MapLibre style of the layers that the caller may read. QGIS needs `plain`, which omits expressions."""
    layers = list_visible_layers(request.scope)
    return maplibre_style.build_style(context.settings, base_url, _check_optional_area(area), layers, is_plain=plain)


@router.get("/{layer}.json")
def get_tilejson(context: AppContext, base_url: BaseUrl, layer: LayerInPath, area: str | None = None) -> dict[str, Any]:
    """Return the layer's TileJSON 3 document."""
    definition = get_layer(layer)
    area = _check_optional_area(area)
    tilejson = maplibre_style.build_tilejson(definition, base_url, area)
    bounds = compute_layer_bounds(context, definition, area)
    # TileJSON does not allow bounds that cross the antimeridian.
    if bounds and not bounds.crosses_antimeridian:
        tilejson["bounds"] = list(bounds)
    return tilejson


def _check_optional_area(area: str | None) -> str | None:
    return check_area_name(area) if area else None
