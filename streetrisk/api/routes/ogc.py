"""Routes for OGC API Features, Part 1: Core."""

from datetime import datetime
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Request, Response
from pydantic_core import to_json

from streetrisk.api.dependencies import AppContext, BaseUrl, LayerInPath
from streetrisk.api.problems import build_problem_response
from streetrisk.api.security.route_policy import list_visible_layers
from streetrisk.errors import InvalidInputError
from streetrisk.geo.bounds import Bounds
from streetrisk.geo.cells import check_position
from streetrisk.service.context import Context
from streetrisk.service.layers import features
from streetrisk.service.layers.definitions import Layer, get_layer

router = APIRouter(prefix="/ogc", tags=["OGC API Features"])

DEFAULT_LIMIT = 1000
MAX_LIMIT = 10_000
_MAX_LIMIT_DIGITS = 19
# Every other query parameter filters by a field. `f` is the format parameter that some clients add.
_RESERVED_PARAMETERS = ("limit", "bbox", "datetime", "after", "f")
_JSON = "application/json"
_GEOJSON = "application/geo+json"
_JSON_SCHEMA = "application/schema+json"
_CRS84 = "http://www.opengis.net/def/crs/OGC/1.3/CRS84"
_CONFORMANCE = [f"http://www.opengis.net/spec/ogcapi-features-1/1.0/conf/{name}" for name in ("core", "geojson")]
_GEOMETRY_TYPES = {"point": "Point", "line": "MultiLineString", "polygon": "Polygon"}
_GEOJSON_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {_GEOJSON: {}}}}
_SCHEMA_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {_JSON_SCHEMA: {}}}}


@router.get("/", include_in_schema=False)
@router.get("", operation_id="landing_page_ogc_get")
async def get_landing_page(base_url: BaseUrl) -> dict[str, Any]:
    links = [
        _build_link("self", f"{base_url}/ogc"),
        _build_link("service-desc", f"{base_url}/openapi.json", "application/vnd.oai.openapi+json;version=3.1"),
        _build_link("service-doc", f"{base_url}/docs", "text/html"),
        _build_link("conformance", f"{base_url}/ogc/conformance"),
        _build_link("data", f"{base_url}/ogc/collections"),
    ]
    return {"title": "streetrisk", "description": "Where pedestrians are likely to be hit.", "links": links}


@router.get("/conformance", operation_id="conformance_ogc_conformance_get")
async def get_conformance() -> dict[str, Any]:
    return {"conformsTo": _CONFORMANCE}


@router.get("/collections")
def list_collections(request: Request, context: AppContext, base_url: BaseUrl) -> dict[str, Any]:
    collections = [_describe_collection(context, layer, base_url) for layer in list_visible_layers(request.scope)]
    return {"collections": collections, "links": [_build_link("self", f"{base_url}/ogc/collections")]}


@router.get("/collections/{layer}")
def get_collection(context: AppContext, base_url: BaseUrl, layer: LayerInPath) -> dict[str, Any]:
    return _describe_collection(context, get_layer(layer), base_url)


@router.get("/collections/{layer}/queryables", response_class=Response, responses=_SCHEMA_RESPONSES)
@router.get("/collections/{layer}/schema", response_class=Response, responses=_SCHEMA_RESPONSES)
async def get_schema(request: Request, base_url: BaseUrl, layer: LayerInPath) -> Response:
    """Return the JSON Schema of the layer's fields. Each field can be used as a filter."""
    definition = get_layer(layer)
    geometry_format = f"geometry-{_GEOMETRY_TYPES[definition.geometry_kind].lower()}"
    properties = {"geometry": {"format": geometry_format, "x-ogc-role": "primary-geometry"}}
    for name, field in definition.feature_fields.items():
        properties[name] = {"type": field.type.json_schema, "description": field.description}
    last_path_segment = request.url.path.rpartition("/")[2]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": f"{base_url}/ogc/collections/{layer}/{last_path_segment}",
        "type": "object",
        "title": layer,
        "properties": properties,
    }
    return Response(to_json(schema), media_type=_JSON_SCHEMA)


@router.get("/collections/{layer}/schema.xsd", include_in_schema=False)
async def get_xml_schema(layer: LayerInPath) -> Response:
    definition = get_layer(layer)
    geometry_type = _GEOMETRY_TYPES[definition.geometry_kind]
    elements = "".join(
        f'<xs:element name="{name}" type="xs:{field.type.xml_schema}" minOccurs="0"/>'
        for name, field in definition.feature_fields.items()
    )
    return Response(
        '<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema" xmlns:gml="http://www.opengis.net/gml" '
        'xmlns:streetrisk="urn:streetrisk" targetNamespace="urn:streetrisk" elementFormDefault="qualified">'
        f'<xs:element name="{layer}" type="streetrisk:{layer}Type" substitutionGroup="gml:_Feature"/>'
        f'<xs:complexType name="{layer}Type"><xs:complexContent><xs:extension base="gml:AbstractFeatureType">'
        f'<xs:sequence><xs:element name="geometry" type="gml:{geometry_type}PropertyType"/>{elements}</xs:sequence>'
        "</xs:extension></xs:complexContent></xs:complexType></xs:schema>",
        media_type="application/xml",
    )


@router.get("/collections/{layer}/items", response_class=Response, responses=_GEOJSON_RESPONSES)
def list_items(
    request: Request,
    context: AppContext,
    base_url: BaseUrl,
    layer: LayerInPath,
    limit: Annotated[str, Query(description=f"The page size. It is capped at {MAX_LIMIT:,}.")] = str(DEFAULT_LIMIT),
    bbox: Annotated[str | None, Query(description="west,south,east,north in degrees.")] = None,
    period: Annotated[
        str | None, Query(alias="datetime", description="An RFC 3339 time or interval, for crashes and panoramas.")
    ] = None,
    after: Annotated[str | None, Query(description="The id of the last feature of the previous page.")] = None,
) -> Response:
    """Return a page of features. Any field can be used as a filter, as in `?area=helsinki&high_injury=true`."""
    definition = get_layer(layer)
    parameters = dict(request.query_params)
    try:
        query = features.FeatureQuery(
            limit=_parse_limit(limit),
            bounds=_parse_bbox(bbox) if bbox else None,
            date_range=_parse_date_range(period) if period else None,
            field_values={name: value for name, value in parameters.items() if name not in _RESERVED_PARAMETERS},
            after_id=after,
        )
        page = features.fetch_feature_page(context, definition, query)
    except InvalidInputError as error:
        # The standard requires 400, where the other routes return 422.
        return build_problem_response(400, str(error), code=error.code, parameters=error.parameters)
    url = f"{base_url}/ogc/collections/{layer}/items"
    links = [_build_link("self", f"{url}?{urlencode(parameters)}".rstrip("?"), _GEOJSON)]
    if page.next_after_id:
        links.append(_build_link("next", f"{url}?{urlencode(parameters | {'after': page.next_after_id})}", _GEOJSON))
    return Response(page.to_json(links=links), media_type=_GEOJSON)


@router.get("/collections/{layer}/items/{id}", response_class=Response, responses=_GEOJSON_RESPONSES)
def get_item(context: AppContext, base_url: BaseUrl, layer: LayerInPath, id: str) -> Response:
    feature = features.get_feature(context, get_layer(layer), id)
    url = f"{base_url}/ogc/collections/{layer}"
    links = [_build_link("self", f"{url}/items/{quote(id)}", _GEOJSON), _build_link("collection", url)]
    return Response(feature.to_json(links=links), media_type=_GEOJSON)


def _build_link(rel: str, href: str, media_type: str = _JSON) -> dict[str, str]:
    return {"rel": rel, "href": href, "type": media_type}


def _describe_collection(context: Context, layer: Layer, base_url: str) -> dict[str, Any]:
    collection: dict[str, Any] = {
        "id": layer.name,
        "title": layer.name,
        "description": layer.description,
        "itemType": "feature",
        "crs": [_CRS84],
    }
    if bounds := features.compute_layer_bounds(context, layer):
        collection["extent"] = {"spatial": {"bbox": [list(bounds)], "crs": _CRS84}}
    url = f"{base_url}/ogc/collections/{layer.name}"
    collection["links"] = [
        _build_link("self", url),
        _build_link("items", f"{url}/items", _GEOJSON),
        _build_link("http://www.opengis.net/def/rel/ogc/1.0/schema", f"{url}/schema", _JSON_SCHEMA),
        _build_link("http://www.opengis.net/def/rel/ogc/1.0/queryables", f"{url}/queryables", _JSON_SCHEMA),
        # Without this link GDAL guesses the column types. `rel` is case-insensitive, but GDAL 3.6 needs this spelling.
        _build_link("describedBy", f"{url}/schema.xsd", "application/xml"),
    ]
    return collection


def _parse_limit(text: str) -> int:
    is_integer = text.isascii() and text.isdecimal() and len(text) <= _MAX_LIMIT_DIGITS
    if not is_integer or int(text) == 0:
        raise InvalidInputError(f"Invalid `limit`: {text[:40]!r}. Expected a positive integer.", parameters=["limit"])
    return min(int(text), MAX_LIMIT)


def _parse_bbox(text: str) -> Bounds:
    def build_error(reason: str) -> InvalidInputError:
        message = f"Invalid `bbox`: {reason}. Expected west,south,east,north in degrees."
        return InvalidInputError(message, code="invalid_bbox", parameters=["bbox"])

    try:
        numbers = [float(part) for part in text.split(",")]
        if len(numbers) == 6:
            west, south, _, east, north, _ = numbers  # The standard allows a height for each corner.
        else:
            west, south, east, north = numbers
    except ValueError as error:
        raise build_error(f"{text[:80]!r} is not four numbers") from error
    bounds = Bounds(west, south, east, north)
    if max(map(abs, bounds)) > 360:
        raise build_error(f"{text[:80]!r} is not in degrees. Reproject it to WGS 84")
    check_position(south, west)
    check_position(north, east)
    if south > north:
        raise build_error(f"south ({south:g}) is greater than north ({north:g})")
    return bounds


def _parse_date_range(text: str) -> tuple[str, str]:
    """Return the first and last ISO dates of an instant or an interval."""
    start, slash, end = text.partition("/")
    open_ends = ("", "..")
    try:
        if not slash:
            return _parse_date(start), _parse_date(start)
        first_date = "0000-01-01" if start in open_ends else _parse_date(start)
        last_date = "9999-12-31" if end in open_ends else _parse_date(end)
    except ValueError as error:
        raise InvalidInputError(
            f"Invalid `datetime`: {text[:80]!r}. Expected an RFC 3339 time, or start/end with .. for an open end.",
            parameters=["datetime"],
        ) from error
    return first_date, last_date


def _parse_date(text: str) -> str:
    # A "+" that was not escaped in the URL arrives as a space.
    return datetime.fromisoformat(text.upper().replace(" ", "+")).date().isoformat()
