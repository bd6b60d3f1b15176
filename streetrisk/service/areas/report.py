"""An area's report: one printable, self-contained HTML page. The template is `report.html`."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import pandas as pd
import shapely
from jinja2 import Environment, StrictUndefined

from streetrisk.arrays import FloatArray
from streetrisk.risk.backtest import METHOD_LABELS
from streetrisk.risk.factor_serialisation import SEPARATOR
from streetrisk.service.areas.schemas import FitSummary

TOP_CORRIDOR_COUNT = 10
MAX_DRAWN_SITES = 60_000
_TOP_SITE_COUNT = 20
_METRES_PER_DEGREE = 111_195
_MIN_MAP_EXTENT_M = 300
# The remaining lengths are in SVG user units.
_MAP_SIZE = 2000
_MAP_MARGINS = np.array([-50, -50, 50, 110])  # left, top, right and bottom; the scale bar is at the bottom
_LABEL_DISTANCES = (50, 90, 130, 170)
_LABEL_CLEARANCE = 48
# The minimum percentile, colour and line width of each band. Higher rates are darker, so the map is legible in
# greyscale and with colour blindness.
_BANDS = ((0, "#c9ccd1", 1.3), (75, "#f2b950", 2.2), (90, "#e8702a", 3.4), (97, "#b3202c", 5), (99.5, "#4a0d3a", 7))


@dataclass(frozen=True)
class _LocalProjection:
    """An equirectangular projection around `centre`, to SVG user units with y pointing down."""

    centre: FloatArray
    metres_per_unit: float = 1.0

    def project(self, lon_lat: FloatArray) -> FloatArray:
        offsets_deg = (lon_lat - self.centre + 180) % 360 - 180
        axis_scales = [np.cos(np.radians(self.centre[1])), -1]
        return np.asarray(offsets_deg * axis_scales * _METRES_PER_DEGREE / self.metres_per_unit)


@dataclass(frozen=True)
class _MapLayer:
    path: str
    colour: str
    width: float
    label: str
    min_rate: float | None


@dataclass(frozen=True)
class _SvgMap:
    view_box: list[int]
    layers: list[_MapLayer]
    markers: list[list[float]]  # the x and y of each top site, and then of its label
    scale_length: float
    scale_label: str
    is_truncated: bool


def render_report(area: str, summary: FitSummary, sites: pd.DataFrame, corridors: pd.DataFrame) -> str:
    """Render the page. `sites` and `corridors` must be in rank order."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"format_rate": _format_rate, "format_percentage": _format_percentage}
    template_path = files("streetrisk.service.areas") / "report.html"
    template = environment.from_string(template_path.read_text(encoding="utf-8"))
    return template.render(
        area=area,
        fit=summary,
        backtest=summary.backtest,
        method_labels=METHOD_LABELS,
        has_severity=sites["fatal_or_serious_share"].notna().any(),
        sites=sites.head(_TOP_SITE_COUNT).to_dict("records"),
        corridors=corridors.head(TOP_CORRIDOR_COUNT).to_dict("records"),
        separator=SEPARATOR,
        map=_draw_map(sites.head(MAX_DRAWN_SITES), is_truncated=summary.sites > MAX_DRAWN_SITES),
    )


def _format_rate(value: float) -> str:
    """Round a rate below 10 to two significant digits, which is all that the intervals support."""
    if abs(value) >= 10:
        return f"{value:,.0f}"
    return np.format_float_positional(value, precision=2, unique=False, fractional=False, trim="k").rstrip(".")


def _format_percentage(fraction: float | None) -> str:
    return "unknown" if pd.isna(fraction) else f"{fraction:.0%}"


def _draw_map(sites: pd.DataFrame, *, is_truncated: bool) -> _SvgMap:
    lon_lat = sites[["lon", "lat"]].to_numpy()
    positions_m = _LocalProjection(lon_lat[0]).project(lon_lat)
    extent_m = max(float(np.ptp(positions_m, axis=0).max()), _MIN_MAP_EXTENT_M)
    projection = _LocalProjection(lon_lat[0], extent_m / _MAP_SIZE)
    geometries = shapely.simplify(shapely.transform(sites["geometry"].to_numpy(), projection.project), 1)
    left, top, right, bottom = shapely.total_bounds(geometries) + _MAP_MARGINS
    marker_positions = projection.project(lon_lat[:_TOP_SITE_COUNT])
    scale_m = 10 ** np.floor(np.log10(extent_m / 3))
    return _SvgMap(
        view_box=[round(value) for value in (left, top, right - left, bottom - top)],
        layers=_build_map_layers(sites, geometries),
        markers=np.hstack([marker_positions, _position_labels(marker_positions)]).round().tolist(),
        scale_length=scale_m / projection.metres_per_unit,
        scale_label=f"{scale_m / 1000:g} km" if scale_m >= 1000 else f"{scale_m:g} m",
        is_truncated=is_truncated,
    )


def _build_map_layers(sites: pd.DataFrame, geometries: np.ndarray) -> list[_MapLayer]:
    """Return a layer for each of `_BANDS` that has a site."""
    band_indices = (
        np.searchsorted([min_percentile for min_percentile, _, _ in _BANDS], sites["percentile"], "right") - 1
    )
    layers = []
    for band_index, (min_percentile, colour, width) in enumerate(_BANDS):
        mask = band_indices == band_index
        if mask.any():
            label = f"top {100 - min_percentile:g}%" if min_percentile else "other streets"
            min_rate = sites["expected_per_year"][mask].min() if min_percentile else None
            layers.append(_MapLayer(_to_svg_path(geometries[mask]), colour, width, label, min_rate))
    return layers


def _to_svg_path(geometries: np.ndarray) -> str:
    points, part_indices = shapely.get_coordinates(shapely.get_parts(geometries), return_index=True)
    commands = np.where(np.diff(part_indices, prepend=-1) > 0, "M", " ")
    coordinates = points.round().astype(int).tolist()
    return "".join(f"{command}{x},{y}" for command, (x, y) in zip(commands, coordinates, strict=True))


def _position_labels(marker_positions: FloatArray) -> FloatArray:
    """Return the position nearest to each marker where a label overlaps no marker and no earlier label."""
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False) - np.pi / 3
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    offsets = np.vstack([distance * directions for distance in _LABEL_DISTANCES])
    occupied = marker_positions
    for marker_position in marker_positions:
        candidates = marker_position + offsets
        clearances = np.linalg.norm(candidates[:, None] - occupied, axis=2).min(axis=1)
        # This selects the first candidate with enough clearance, or else the one with the most.
        best_index = np.minimum(clearances, _LABEL_CLEARANCE).argmax()
        occupied = np.vstack([occupied, candidates[best_index]])
    return occupied[len(marker_positions) :]
