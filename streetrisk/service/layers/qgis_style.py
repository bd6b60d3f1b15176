"""A layer's symbology as a QGIS style (QML)."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from streetrisk.geo.crashes.rules import SEVERITIES
from streetrisk.service.layers import symbology
from streetrisk.service.layers.definitions import Layer

_MM_PER_PX = 0.26
_MAX_RATE = 1e9
# QGIS's symbol type and symbol layer class for each geometry kind.
_SYMBOL_TYPES = {
    "polygon": ("fill", "SimpleFill"),
    "line": ("line", "SimpleLine"),
    "point": ("marker", "SimpleMarker"),
}


class _Rule(NamedTuple):
    label: str
    condition: str
    colour: str
    width_px: float


def build_qgis_style(layer: Layer, *, is_calibrated: bool) -> str:
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer")
    rules = SubElement(renderer, "rules", key="root")
    symbols = SubElement(renderer, "symbols")
    symbol_type, symbol_layer_class = _SYMBOL_TYPES[layer.geometry_kind]
    for index, rule in enumerate(_iter_rules(layer, is_calibrated)):
        SubElement(rules, "rule", key=f"rule{index}", label=rule.label, filter=rule.condition, symbol=str(index))
        symbol = SubElement(symbols, "symbol", name=str(index), type=symbol_type, alpha="0.9")
        symbol_layer = SubElement(symbol, "layer", {"class": symbol_layer_class, "enabled": "1"})
        options = SubElement(symbol_layer, "Option", type="Map")
        for name, value in _build_symbol_options(layer, rule).items():
            SubElement(options, "Option", name=name, value=value, type="QString")
    return tostring(root, "unicode")


def _build_symbol_options(layer: Layer, rule: _Rule) -> dict[str, str]:
    width_mm = f"{rule.width_px * _MM_PER_PX:.2f}"
    match layer.geometry_kind:
        case "polygon":
            return {"color": rule.colour, "outline_style": "no"}
        case "line":
            return {"line_color": rule.colour, "line_width": width_mm, "capstyle": "round"}
        case "point":
            return {"color": rule.colour, "outline_color": "#ffffff", "size": width_mm}


def _iter_rules(layer: Layer, is_calibrated: bool) -> Iterator[_Rule]:
    if scale := symbology.SCALES.get(layer.name):
        for label, low, high, colour, width_px in scale.list_classes(is_calibrated=is_calibrated):
            condition = f'"{scale.field}" >= {low or 0} AND "{scale.field}" < {high or _MAX_RATE}'
            yield _Rule(label, condition, colour, width_px)
    elif layer.name == "panoramas":
        yield _Rule("panorama", "TRUE", symbology.PANORAMA_COLOUR, symbology.POINT_WIDTH_PX)
    else:
        for severity in SEVERITIES:
            symbol = symbology.get_symbol("crashes", {"severity": severity, "mode": "pedestrian"})
            condition = f"mode = 'pedestrian' AND severity = '{severity}'"
            yield _Rule(f"pedestrian, {severity}", condition, str(symbol.colour), symbol.width_px)
