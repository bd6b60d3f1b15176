"""The five map layers and their fields. Tiles, features, schemas and exports all follow these declarations.

A field is a column of the layer's query in `store/queries/layers.py`. To publish a column, add it to `fields` here.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from streetrisk.errors import NotFoundError
from streetrisk.geo.tiles.geometry import GeometryKind

LayerName = Literal["cells", "sites", "corridors", "crashes", "panoramas"]


@dataclass(frozen=True)
class FieldType:
    """A field's type, and its name in each output format."""

    python: type
    arrow: str
    json_schema: str
    xml_schema: str
    tilejson: str
    label: str
    """For error messages and a GeoPackage's data dictionary."""


TEXT = FieldType(str, arrow="string", json_schema="string", xml_schema="string", tilejson="String", label="text")
NUMBER = FieldType(float, arrow="double", json_schema="number", xml_schema="double", tilejson="Number", label="number")
INTEGER = FieldType(
    int, arrow="int64", json_schema="integer", xml_schema="int", tilejson="Number", label="whole number"
)
BOOLEAN = FieldType(
    bool, arrow="bool", json_schema="boolean", xml_schema="boolean", tilejson="Boolean", label="true or false"
)


@dataclass(frozen=True)
class Field:
    name: str
    type: FieldType
    description: str
    in_tiles: bool = False
    """Tiles carry only the fields that a map needs."""
    in_features: bool = True
    """Whether OGC features and exported files have the field."""


@dataclass(frozen=True)
class Layer:
    name: LayerName
    description: str
    geometry_kind: GeometryKind
    key_names: tuple[str, ...]
    """The fields that identify a feature, and that order pages."""
    min_zoom: int
    """Tiles below this zoom are empty, since they would hold too many features and none may be dropped."""
    fields: tuple[Field, ...]

    @property
    def is_aggregate(self) -> bool:
        """False if each feature is a single crash or image."""
        return self.geometry_kind != "point"

    @cached_property
    def feature_fields(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields if field.in_features}

    @cached_property
    def tile_fields(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields if field.in_tiles}


def _include_in_tiles(field: Field) -> Field:
    return replace(field, in_tiles=True)


# Fields that several layers share.
_AREA = Field("area", TEXT, "The city or study area.")
_H3 = Field("h3", TEXT, "The H3 cell index.")
_SITE = Field("site", INTEGER, "The site's rank in its area's fit. For a cell, the site that contributes most to it.")
_CORRIDOR = Field("corridor", INTEGER, "The corridor's rank in its area's fit.")
_NAME = Field("name", TEXT, "Derived from the street names.", in_tiles=True)
_LON = Field("lon", NUMBER, "Degrees east, WGS 84.")
_LAT = Field("lat", NUMBER, "Degrees north, WGS 84.")
_LENGTH = Field("length_m", NUMBER, "The length of street, in metres.")
_DATE = Field("date", TEXT, "At the precision of its source: 2014, 2014-03 or 2014-03-09.")
_EXPECTED_PER_YEAR = Field(
    "expected_per_year",
    NUMBER,
    "Expected pedestrian crashes a year. A count, not the risk to one pedestrian.",
    in_tiles=True,
)
_INTERVAL_LOW = Field("interval_low", NUMBER, "The lower bound of the 90% interval of expected_per_year.")
_INTERVAL_HIGH = Field("interval_high", NUMBER, "The upper bound of the 90% interval of expected_per_year.")
_PERCENTILE = Field("percentile", NUMBER, "The percentile rank within the area, from 0 to 100.")
_FACTORS = Field("factors", TEXT, "The factors associated with the estimate. They are not causes.")
_HIGH_INJURY = Field("high_injury", BOOLEAN, "Whether it is in the High Injury Network.", in_tiles=True)
_YEARS = Field("years", NUMBER, "The number of years of crash records in the fit.")
_BASIS = Field("basis", TEXT, "The evidence used: imagery, streets, crashes.")
_CALIBRATED = Field("calibrated", BOOLEAN, "Whether the rate was fitted to local crash records.", in_tiles=True)
_COUNTED = Field("counted", TEXT, "What the estimate counts.")
_MODEL = Field("model", TEXT, "The version of the model.")
_ESTIMATE_DETAILS = (
    Field("predicted_per_year", NUMBER, "The prediction from the surroundings, without the local crash history."),
    Field("excess_per_year", NUMBER, "expected_per_year minus predicted_per_year."),
    Field("observed", INTEGER, "Recorded pedestrian crashes in all of the fit's years."),
    Field("fatal_share", NUMBER, "The expected fraction of crashes that are fatal."),
    Field("fatal_or_serious_share", NUMBER, "The expected fraction of crashes that are fatal or serious."),
)

_CELLS = Layer(
    name="cells",
    description="Expected pedestrian crashes a year in H3 cells of resolution 10",
    geometry_kind="polygon",
    key_names=("h3",),
    min_zoom=0,
    # Cell tiles read `store/queries/cell_blocks.py`, so a new tile field must be packed there too.
    fields=(
        _AREA,
        _include_in_tiles(_H3),
        _EXPECTED_PER_YEAR,
        _include_in_tiles(_INTERVAL_LOW),
        _include_in_tiles(_INTERVAL_HIGH),
        *_ESTIMATE_DETAILS,
        _PERCENTILE,
        _LON,
        _LAT,
        _SITE,
        _FACTORS,
        _YEARS,
        _BASIS,
        _CALIBRATED,
        _include_in_tiles(_COUNTED),
        _MODEL,
        Field("cells", INTEGER, "The number of cells that a coarse cell averages.", in_tiles=True, in_features=False),
    ),
)
_SITES = Layer(
    name="sites",
    description="Intersections, and stretches of street of about 100 m",
    geometry_kind="line",
    key_names=("area", "site"),
    min_zoom=11,
    fields=(
        _include_in_tiles(_AREA),
        _include_in_tiles(_SITE),
        _EXPECTED_PER_YEAR,
        _INTERVAL_LOW,
        _INTERVAL_HIGH,
        *_ESTIMATE_DETAILS,
        _NAME,
        Field("kind", TEXT, "intersection or stretch.", in_tiles=True),
        Field("road_class", TEXT, "The class of the site's largest street.", in_tiles=True),
        _FACTORS,
        Field("street_ids", TEXT, "The ids of the site's streets in the imported file."),
        _include_in_tiles(_PERCENTILE),
        _LON,
        _LAT,
        _LENGTH,
        _HIGH_INJURY,
        _CORRIDOR,
        _YEARS,
        _BASIS,
        _CALIBRATED,
        _COUNTED,
        _MODEL,
    ),
)
_CORRIDORS = Layer(
    name="corridors",
    description="Consecutive sites along one named street",
    geometry_kind="line",
    key_names=("area", "corridor"),
    min_zoom=9,
    fields=(
        _include_in_tiles(_AREA),
        _include_in_tiles(_CORRIDOR),
        _EXPECTED_PER_YEAR,
        _INTERVAL_LOW,
        _INTERVAL_HIGH,
        *_ESTIMATE_DETAILS,
        _NAME,
        Field("expected_per_km_year", NUMBER, "Expected pedestrian crashes a year per kilometre.", in_tiles=True),
        _LENGTH,
        Field("sites", INTEGER, "The number of sites in the corridor."),
        _HIGH_INJURY,
        _YEARS,
        _BASIS,
        _CALIBRATED,
        _COUNTED,
        _MODEL,
    ),
)
_CRASHES = Layer(
    name="crashes",
    description="Recorded crashes",
    geometry_kind="point",
    key_names=("area", "crash"),
    min_zoom=11,
    fields=(
        _include_in_tiles(_AREA),
        Field("crash", INTEGER, "A sequence number within the area. It changes with each import.", in_tiles=True),
        _H3,
        _LON,
        _LAT,
        Field("year", INTEGER, "The year of the crash.", in_tiles=True),
        _DATE,
        Field("mode", TEXT, "pedestrian or other.", in_tiles=True),
        Field(
            "severity",
            TEXT,
            "fatal, serious, injury, none, unknown, or lesser (neither fatal nor serious).",
            in_tiles=True,
        ),
    ),
)
_PANORAMAS = Layer(
    name="panoramas",
    description="Scored panoramas and photos",
    geometry_kind="point",
    key_names=("id",),
    min_zoom=8,
    fields=(
        _AREA,
        Field("id", TEXT, "The panorama's id.", in_tiles=True),
        _include_in_tiles(_H3),
        _LON,
        _LAT,
        Field("heading", NUMBER, "The bearing of the image's centre, in degrees clockwise from north."),
        _DATE,
        _EXPECTED_PER_YEAR,
        _INTERVAL_LOW,
        _INTERVAL_HIGH,
        Field("method", TEXT, "How the estimate was made: inventory or pcpm."),
        _CALIBRATED,
        _MODEL,
    ),
)

LAYERS: dict[str, Layer] = {layer.name: layer for layer in (_CELLS, _SITES, _CORRIDORS, _CRASHES, _PANORAMAS)}


def get_layer(name: str) -> Layer:
    if name not in LAYERS:
        raise NotFoundError(
            f"There is no layer {name[:40]!r}. Valid layers: {', '.join(LAYERS)}.", code="unknown_layer"
        )
    return LAYERS[name]
