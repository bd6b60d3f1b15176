"""TileJSON for each layer, and a MapLibre style that draws the layers."""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import Any
from urllib.parse import urlencode

from streetrisk.service.layers import symbology
from streetrisk.service.layers.definitions import Layer
from streetrisk.service.layers.symbology import SCALES, Scale
from streetrisk.settings import Settings

type _StyleLayer = dict[str, Any]
type _Expression = list[Any]

# Clients overzoom beyond this level, whose tile units are already under a metre.
MAX_SOURCE_ZOOM = 14
_ATTRIBUTION = "streetrisk. Streets from OpenStreetMap are © OpenStreetMap contributors."
# At this zoom the cells fade, and the sites appear.
_STREET_ZOOM = 14
# Widths and radii grow between these zooms.
_SIZE_ZOOMS = (11, 17)
_MAJOR_ROAD_CLASSES = ["motorway", "trunk", "primary", "secondary"]
_HIDDEN = {"visibility": "none"}


def build_tileset_metadata(layer: Layer) -> dict[str, Any]:
    """Return the part of the TileJSON that a PMTiles archive also holds."""
    fields = {name: field.type.tilejson for name, field in layer.tile_fields.items()}
    zoom_range = {"minzoom": layer.min_zoom, "maxzoom": MAX_SOURCE_ZOOM}
    return {
        "name": layer.name,
        "description": layer.description,
        "attribution": _ATTRIBUTION,
        "vector_layers": [{"id": layer.name, "description": layer.description, "fields": fields, **zoom_range}],
        **zoom_range,
    }


def build_tilejson(layer: Layer, base_url: str, area: str | None) -> dict[str, Any]:
    query = f"?{urlencode({'area': area})}" if area else ""
    url = f"{base_url}/tiles/{layer.name}/{{z}}/{{x}}/{{y}}.mvt{query}"
    return {"tilejson": "3.0.0", "scheme": "xyz", "tiles": [url], **build_tileset_metadata(layer)}


def build_style(
    settings: Settings, base_url: str, area: str | None, layers: Sequence[Layer], *, is_plain: bool
) -> dict[str, Any]:
    """Return a style that refers to no other host, unless `settings` has a basemap.

    If `is_plain`, the style is for QGIS: it has no expressions, background or basemap.
    """
    sources = {layer.name: _build_vector_source(layer, base_url, area) for layer in layers}
    all_style_layers = _iter_plain_layers() if is_plain else _build_viewer_layers()
    data_layers = [style_layer for style_layer in all_style_layers if style_layer["source"] in sources]
    style: dict[str, Any] = {"version": 8, "name": "streetrisk", "sources": sources}
    if is_plain:
        return style | {"layers": data_layers}

    base_layers: list[_StyleLayer] = [
        {"id": "background", "type": "background", "paint": {"background-color": symbology.NO_DATA_COLOUR}}
    ]
    if settings.basemap_url:
        style["sources"]["basemap"] = {
            "type": "raster",
            "tiles": [settings.basemap_url],
            "tileSize": 256,
            "attribution": settings.basemap_credit,
        }
        base_layers.append(
            {"id": "basemap", "type": "raster", "source": "basemap", "paint": {"raster-saturation": -0.8}}
        )
    return style | {"metadata": {"streetrisk:legend": _build_legend()}, "layers": base_layers + data_layers}


def _build_vector_source(layer: Layer, base_url: str, area: str | None) -> dict[str, Any]:
    tilejson = build_tilejson(layer, base_url, area)
    return {"type": "vector"} | {key: tilejson[key] for key in ("tiles", "minzoom", "maxzoom", "attribution")}


def _build_legend() -> dict[str, Any]:
    return {
        "no_data": symbology.NO_DATA_COLOUR,
        "calibrated": symbology.CALIBRATED_RAMP,
        "uncalibrated": symbology.UNCALIBRATED_RAMP,
        "scales": {name: {"labels": scale.labels, "unit": scale.unit} for name, scale in SCALES.items()},
    }


def _build_style_layer(
    layer_id: str, layer_type: str, source: str, paint: dict[str, Any], **options: Any
) -> _StyleLayer:
    """Prefix the keys of `paint` with `layer_type`, so that `color` becomes `line-color`."""
    paint = {f"{layer_type}-{key}": value for key, value in paint.items()}
    return {"id": layer_id, "type": layer_type, "source": source, "source-layer": source, "paint": paint, **options}


def _iter_plain_layers() -> Iterator[_StyleLayer]:
    """Yield a layer with constant paint for each class, since QGIS draws nothing for a `step` colour."""
    for (source, scale), is_calibrated in product(SCALES.items(), (True, False)):
        for label, low, high, colour, width_px in scale.list_classes(is_calibrated=is_calibrated):
            condition: _Expression = ["all", ["==", "calibrated", is_calibrated]]
            if low is not None:
                condition.append([">=", scale.field, low])
            if high is not None:
                condition.append(["<", scale.field, high])
            layer_id = f"{source}: {label}"
            if source == "cells":
                fill = {"color": colour, "outline-color": colour}
                yield _build_style_layer(layer_id, "fill", source, fill, filter=condition)
            else:
                line = {"color": colour, "width": width_px}
                yield _build_style_layer(layer_id, "line", source, line, filter=condition)

    radius_px = symbology.POINT_WIDTH_PX / 2
    is_pedestrian = ["==", "mode", "pedestrian"]
    paint = {"color": symbology.OTHER_SEVERITY_COLOUR, "radius": radius_px}
    yield _build_style_layer("crashes", "circle", "crashes", paint, filter=["all", is_pedestrian])
    for severity, colour in symbology.SEVERITY_COLOURS.items():
        condition = ["all", is_pedestrian, ["==", "severity", severity]]
        paint = {"color": colour, "radius": radius_px}
        yield _build_style_layer(f"{severity} crashes", "circle", "crashes", paint, filter=condition)
    paint = {"color": symbology.PANORAMA_COLOUR, "radius": radius_px}
    yield _build_style_layer("panoramas", "circle", "panoramas", paint)


def _build_viewer_layers() -> list[_StyleLayer]:
    cell_paint = {
        "color": _build_colour_expression(SCALES["cells"]),
        "opacity": _interpolate_by_zoom(0.9, 0.14, zooms=(_STREET_ZOOM - 0.3, _STREET_ZOOM + 0.1)),
        "antialias": False,
    }
    is_major_road = ["in", ["get", "road_class"], ["literal", _MAJOR_ROAD_CLASSES]]
    street_width = _interpolate_by_zoom(["case", is_major_road, 0.9, 0.35], ["case", is_major_road, 9, 6])
    street_paint = {"color": "#6b7280", "opacity": 0.45, "width": street_width}
    severity_cases = chain.from_iterable(symbology.SEVERITY_COLOURS.items())
    crash_colour = ["match", ["get", "severity"], *severity_cases, symbology.OTHER_SEVERITY_COLOUR]
    is_pedestrian = ["==", ["get", "mode"], "pedestrian"]
    return [
        _build_style_layer("cells", "fill", "cells", cell_paint),
        _build_style_layer("streets", "line", "sites", street_paint, layout={"line-cap": "butt", "line-join": "round"}),
        _build_rate_line_layer("sites", layout={}, minzoom=_STREET_ZOOM),
        _build_rate_line_layer("corridors", layout=_HIDDEN, filter=["get", "high_injury"]),
        _build_circle_layer("crashes", crash_colour, (1.6, 4.5), layout=_HIDDEN, filter=is_pedestrian),
        _build_circle_layer("panoramas", symbology.PANORAMA_COLOUR, (4, 8)),
    ]


def _build_rate_line_layer(source: str, layout: dict[str, Any], **options: Any) -> _StyleLayer:
    scale = SCALES[source]
    min_width = _build_step_expression(scale, [width * 0.8 for width in symbology.LINE_WIDTHS_PX])
    max_width = _build_step_expression(scale, [width * 4 for width in symbology.LINE_WIDTHS_PX])
    paint = {"color": _build_colour_expression(scale), "width": _interpolate_by_zoom(min_width, max_width)}
    # Where areas overlap, a calibrated one is drawn on top.
    sort_key = ["+", ["get", scale.field], ["case", ["==", ["get", "calibrated"], True], 1e6, 0]]
    layout = {"line-cap": "round", "line-join": "round", "line-sort-key": sort_key} | layout
    return _build_style_layer(source, "line", source, paint, layout=layout, **options)


def _build_circle_layer(source: str, colour: Any, radii_px: tuple[float, float], **options: Any) -> _StyleLayer:
    paint = {
        "color": colour,
        "radius": _interpolate_by_zoom(*radii_px),
        "stroke-color": "#ffffff",
        "stroke-width": _interpolate_by_zoom(0.3, 1.2),
    }
    return _build_style_layer(source, "circle", source, paint, **options)


def _build_step_expression(scale: Scale, class_values: Sequence[Any]) -> _Expression:
    stops = chain.from_iterable(zip(scale.breaks, class_values[1:], strict=True))
    return ["step", ["get", scale.field], class_values[0], *stops]


def _build_colour_expression(scale: Scale) -> _Expression:
    calibrated_colour = _build_step_expression(scale, symbology.CALIBRATED_RAMP)
    uncalibrated_colour = _build_step_expression(scale, symbology.UNCALIBRATED_RAMP)
    return ["case", ["get", "calibrated"], calibrated_colour, uncalibrated_colour]


def _interpolate_by_zoom(first_value: Any, last_value: Any, zooms: tuple[float, float] = _SIZE_ZOOMS) -> _Expression:
    first_zoom, last_zoom = zooms
    return ["interpolate", ["exponential", 1.4], ["zoom"], first_zoom, first_value, last_zoom, last_value]
