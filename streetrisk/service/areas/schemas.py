"""The options and results of operations on areas. Field names are public JSON keys, and many are stored."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from streetrisk.geo.crashes.options import CrashOptions, CrashSubset
from streetrisk.risk.factor_serialisation import SEPARATOR, parse_factor_text
from streetrisk.risk.schemas import BacktestResult, CountermeasureSavings, FitOverview, FitStatistics

SiteKind = Literal["intersection", "stretch"]
ResultFormat = Literal["geojson", "gpkg", "parquet", "csv", "zip"]


class GisFileOptions(BaseModel):
    """How to read an uploaded GIS file."""

    crs: str | None = Field(
        default=None, description="The CRS of the coordinates, such as EPSG:27700. Overrides the file's CRS."
    )
    layer: str | None = Field(default=None, description="The layer or sheet to read, if the file has several.")


class ResultFileOptions(GisFileOptions):
    """How to read an uploaded GIS file, and how to write it with the estimates added."""

    format: ResultFormat = Field(default="geojson", description="The format of the result. `zip` is a shapefile.")


class CrashImportOptions(CrashOptions):
    dry_run: bool = Field(default=False, description="Report how the files are read, and store nothing.")


class _CrashSubsetOptions(BaseModel):
    holds: CrashSubset | None = Field(
        default=None, description="Use the crash files that contain this subset. By default, the most complete."
    )


class FitOptions(_CrashSubsetOptions):
    years: str | None = Field(
        default=None, description="The period to fit, such as 2012-2014. By default, all that the records cover."
    )


class BacktestOptions(_CrashSubsetOptions):
    fit: str | None = Field(default=None, description="The fit period, such as 2012-2014.")
    test: str | None = Field(
        default=None, description="The test period, after `fit`. By default, the last third of the years."
    )


class Factor(BaseModel):
    text: str = Field(examples=["traffic signals"])
    ratio: float = Field(
        description="The rate relative to the area's average site. An association, not a cause.", examples=[1.4]
    )


def parse_factors(text: str) -> list[Factor]:
    return [Factor(text=phrase, ratio=ratio) for phrase, ratio in parse_factor_text(text)]


class _RankedEstimate(BaseModel):
    name: str
    expected_per_year: float
    interval: tuple[float, float] = Field(description="The 90% interval of `expected_per_year`.")
    observed: int | None = Field(description="Pedestrian crashes in the fit's period.")
    predicted_per_year: float = Field(description="The rate from the covariates alone, without the crash history.")
    excess_per_year: float | None = Field(description="`expected_per_year` minus `predicted_per_year`.")
    fatal_share: float | None
    fatal_or_serious_share: float | None
    length_m: float
    high_injury: bool = Field(description="Whether it is in the High Injury Network.")

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> Self:
        fields = {**row, "interval": (row["interval_low"], row["interval_high"])}
        if "factors" in row:
            fields["factors"] = parse_factors(row["factors"])
            fields["street_ids"] = row["street_ids"].split(SEPARATOR)
        return cls(**fields)


class Site(_RankedEstimate):
    site: int = Field(description="Its rank in this fit, from 1. A new fit renumbers the sites.")
    kind: SiteKind
    road_class: str
    lat: float
    lon: float
    percentile: float
    corridor: int | None
    factors: list[Factor]
    street_ids: list[str] = Field(description="The ids of its streets in the imported file.")


class Corridor(_RankedEstimate):
    corridor: int = Field(description="Its rank in this fit, from 1.")
    sites: int
    expected_per_km_year: float


class StreetReport(BaseModel):
    file: str
    features: int
    streets: int = Field(description="The number of features that are drivable lines. The others are ignored.")
    street_km: float
    intersections: int
    stretches: int
    named_share: float = Field(description="The fraction of the streets that have a name.")
    places: dict[str, int] = Field(description="Points of interest by kind, such as signals, from an OSM extract.")


class CrashCounts(BaseModel):
    rows: int
    crashes: int = Field(description="Distinct crashes with a valid position and date.")
    pedestrian_crashes: int
    skipped: dict[str, list[int]] = Field(description="Row numbers by reason. A table's header counts as a row.")
    first_position: dict[str, float] = Field(description="The `lat` and `lon` of the first crash.")


class CrashFileReport(CrashCounts):
    id: str
    file: str
    columns: dict[str, str | None] = Field(description="The columns and CRS used for the position, date and id.")
    period: str = Field(examples=["2012-2014"])
    years: float
    precision: Literal["day", "month", "year"]
    holds: CrashSubset = Field(description="The subset of crashes that the file contains.")
    share: float = Field(description="The sampling fraction, or 1 if the file is not a sample.")
    part: bool = Field(description="Whether the file complements other files of the same period and districts.")
    severities: dict[str, int] = Field(description="Pedestrian crashes by severity.")
    off_street: int | None = Field(
        description="Crashes more than 50 m from every street. Null if the area had no streets at import."
    )
    notes: list[str]


class CrashReport(CrashCounts):
    area: str
    dry_run: bool
    new_crashes: int = Field(description="Crashes that were not already in the area.")
    area_crashes: int = Field(description="Distinct crashes in all of the area's files.")
    files: list[CrashFileReport]


class ColumnPreview(BaseModel):
    name: str
    values: list[str] = Field(description="The most frequent values first.")


class CrashFilePreview(BaseModel):
    columns: list[ColumnPreview]


class _FitKey(BaseModel):
    area: str
    fitted_at: datetime


class _FitProvenance(BaseModel):
    no_backtest: str | None = Field(description="Why the fit has no backtest, or null if it has one.")
    streets_file: str
    inputs: list[str] = Field(description="Digests of the area's streets and crashes at the time of the fit.")


class FitSummary(_FitProvenance, FitStatistics):
    """The stored record of a fit, in the column `fits.summary`."""

    backtest: BacktestResult | None


# Pydantic lists the fields of the last base class first.
class FitReport(_FitProvenance, FitOverview, _FitKey):
    """An area's fit."""


class AreaInfo(BaseModel):
    name: str
    streets: StreetReport | None
    crash_files: list[CrashFileReport]
    fit: FitReport | None
    fit_is_current: bool = Field(description="Whether the area is fitted, and its files are unchanged since the fit.")


class _EstimateSource(BaseModel):
    area: str
    counted: str = Field(description="What the estimates count.", examples=["pedestrian crashes"])
    calibrated: bool


class CountermeasureReport(CountermeasureSavings, _EstimateSource):
    """The crashes that a countermeasure would prevent at the selected sites. Negative if `cmf` is above 1."""


class NetworkScoringReport(BaseModel):
    """The number of a street file's features that got an estimate from each source."""

    features: int
    by_area: dict[str, int]
    by_prior: int
    not_streets: int


class ZoneSummaryReport(BaseModel):
    features: int
    unknown: int = Field(description="The number of polygons that contain no fitted street.")
