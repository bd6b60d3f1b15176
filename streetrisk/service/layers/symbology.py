"""The colours and widths that the MapLibre style, the PNG tiles and the QGIS style share.

Classes have fixed breaks, so a colour means the same rate at every zoom and in every city. Each ramp darkens
monotonically, so it stays readable with colour blindness and in greyscale. Uncalibrated estimates have a separate ramp.
"""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

CALIBRATED_RAMP = ("#fcecb8", "#f9d273", "#f5a142", "#e25c2b", "#ab1a33", "#520b3c")
UNCALIBRATED_RAMP = ("#d9e5f8", "#b4c9ea", "#8fabdb", "#6281c4", "#414f9e", "#232366")
NO_DATA_COLOUR = "#f3f3f3"
LINE_WIDTHS_PX = (0.7, 1.1, 1.7, 2.4, 3.2, 4.0)
POINT_WIDTH_PX = 8.0
# For pedestrian crashes. The layer also holds crashes of other modes, which are not drawn.
SEVERITY_COLOURS = {"fatal": "#000000", "serious": "#3f4a56"}
OTHER_SEVERITY_COLOUR = "#7d8894"
PANORAMA_COLOUR = "#00796b"
_CRASH_WIDTH_PX = POINT_WIDTH_PX * 0.8


class Symbol(NamedTuple):
    colour: str | None
    """None if the feature is not drawn."""
    width_px: float
    z_order: int
    """Higher values are drawn on top."""


class ScaleClass(NamedTuple):
    """The values from `low` up to but not including `high`. None is an open end."""

    label: str
    low: float | None
    high: float | None
    colour: str
    width_px: float


@dataclass(frozen=True)
class Scale:
    """A classification of the values of `field`."""

    field: str
    breaks: tuple[float, ...]
    unit: str

    @property
    def labels(self) -> list[str]:
        inner_labels = [f"{low:g}–{high:g}" for low, high in pairwise(self.breaks)]
        return [f"under {self.breaks[0]:g}", *inner_labels, f"{self.breaks[-1]:g} or more"]

    def list_classes(self, *, is_calibrated: bool) -> list[ScaleClass]:
        suffix = "" if is_calibrated else ", uncalibrated"
        ranges = pairwise((None, *self.breaks, None))
        classes = zip(self.labels, ranges, get_ramp(is_calibrated), LINE_WIDTHS_PX, strict=True)
        return [ScaleClass(label + suffix, low, high, colour, width) for label, (low, high), colour, width in classes]


_RATE_BREAKS = (0.01, 0.03, 0.1, 0.3, 1.0)
SCALES = {
    "cells": Scale("expected_per_year", _RATE_BREAKS, "crashes a year in a cell about 130 m across"),
    "sites": Scale("expected_per_year", _RATE_BREAKS, "crashes a year at a site"),
    "corridors": Scale("expected_per_km_year", (0.1, 0.3, 1.0, 3.0, 10.0), "crashes a year per km"),
}


def get_ramp(is_calibrated: bool) -> tuple[str, ...]:
    return CALIBRATED_RAMP if is_calibrated else UNCALIBRATED_RAMP


def get_symbol(layer_name: str, properties: Mapping[str, Any]) -> Symbol:
    if scale := SCALES.get(layer_name):
        class_index = bisect_right(scale.breaks, properties[scale.field])
        return Symbol(get_ramp(properties["calibrated"])[class_index], LINE_WIDTHS_PX[class_index], class_index)
    if layer_name == "panoramas":
        return Symbol(PANORAMA_COLOUR, POINT_WIDTH_PX, 0)
    colour = SEVERITY_COLOURS.get(properties["severity"], OTHER_SEVERITY_COLOUR)
    # Darker colours are more severe, and are drawn on top.
    z_order = -int(colour.removeprefix("#"), 16)
    return Symbol(colour if properties["mode"] == "pedestrian" else None, _CRASH_WIDTH_PX, z_order)
