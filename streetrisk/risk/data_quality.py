"""Warnings about the limitations of an area's data, for the users of its fit."""

from collections.abc import Iterable, Iterator

import pandas as pd

from streetrisk.geo.crashes.records import CrashRecords
from streetrisk.geo.streets.network import Network
from streetrisk.risk.covariates import get_covariate_group
from streetrisk.risk.crash_matching import (
    DATUM_OFFSET_WARNING,
    MAX_STREET_DISTANCE_M,
    MatchedCrashes,
    has_datum_offset,
)

_STREET_TOPIC_LABELS = {
    "class": "road classes",
    "lanes": "lanes",
    "speed": "speed limits",
    "signal": "signals",
    "crossing": "crossings",
    "transit_stop": "transit stops",
    "shop": "shops",
    "school": "schools",
}
_MIN_PEDESTRIAN_CRASHES = 100
_MIN_COINCIDENT_CRASHES = 20
_MIN_COINCIDENT_FRACTION = 0.05
_MIN_MISSING_CRASHES = 50


def describe_data_gaps(
    network: Network,
    covariate_names: Iterable[str],
    records: CrashRecords | None,
    matched_crashes: MatchedCrashes | None,
) -> list[str]:
    """Return one message for each limitation of the crash records and the street file."""
    if records and matched_crashes:
        gaps = list(_describe_crash_gaps(network, records, matched_crashes))
    else:
        gaps = [
            "There are no crash records. The estimates come from a model of other cities: the ranking is approximate, "
            "and the absolute rates can be several times too high or too low."
        ]
    mapped_topics = set(map(get_covariate_group, covariate_names))
    unmapped_labels = [label for topic, label in _STREET_TOPIC_LABELS.items() if topic not in mapped_topics]
    if unmapped_labels:
        gaps.append(
            f"The street file maps few or no {', '.join(unmapped_labels)}. They are treated as unknown, not as absent."
        )
    return gaps


def _describe_crash_gaps(network: Network, records: CrashRecords, matched_crashes: MatchedCrashes) -> Iterator[str]:
    crashes = matched_crashes.crashes
    coverage = records.coverage
    pedestrian_crashes = crashes[crashes["pedestrian"]]
    pedestrian_count = len(pedestrian_crashes)
    off_street_count = int(matched_crashes.off_street["pedestrian"].sum())
    if has_datum_offset(network, crashes):
        yield DATUM_OFFSET_WARNING
    if coverage.subset == "sample":
        yield f"The records are a {coverage.fraction * 100:g}% sample. Estimates are scaled up, and are not calibrated."
    elif coverage.subset != "all":
        yield f"The estimates count only {coverage.description}, as the fitted records do."
    if records.excluded_file_names:
        yield f"Excluded, because they cover another kind of crash: {', '.join(records.excluded_file_names)}."
    if pedestrian_count < _MIN_PEDESTRIAN_CRASHES:
        yield (
            f"Only {pedestrian_count} pedestrian crashes are on the streets, so the ranking depends mainly on a model "
            "of other cities."
        )
    if off_street_count:
        yield (
            f"{off_street_count:,} of {off_street_count + pedestrian_count:,} pedestrian crashes are more than "
            f"{MAX_STREET_DISTANCE_M:g} m from every street in the file, and are not counted."
        )
    if not matched_crashes.is_covered.all():
        uncovered_km = network.site_length_m[~matched_crashes.is_covered].sum() / 1000
        yield (
            f"{uncovered_km:,.1f} km of streets are far from every recorded crash, probably outside the records' "
            "territory. They have no estimate."
        )
    if crashes["pedestrian"].all():
        yield "The records have no crashes of other modes. Those are a proxy for traffic, and improve the ranking."
    if not (crashes["severity"] == "serious").any() and coverage.subset in ("all", "sample"):
        yield "The records mark no serious injuries, so the fatal or serious share is unknown."
    yield from _describe_coincident_crashes(pedestrian_crashes)
    yield from _describe_incomplete_years(records)


def _describe_coincident_crashes(pedestrian_crashes: pd.DataFrame) -> Iterator[str]:
    counts_by_position = pedestrian_crashes.groupby(["lon", "lat"]).size()
    max_count = counts_by_position.max()
    if max_count >= max(_MIN_COINCIDENT_CRASHES, _MIN_COINCIDENT_FRACTION * len(pedestrian_crashes)):
        lon, lat = counts_by_position.idxmax()
        yield f"{max_count} pedestrian crashes share the point {lat:.5f}, {lon:.5f}. It may be a geocoder's default."


def _describe_incomplete_years(records: CrashRecords) -> Iterator[str]:
    counts_by_year = records.crashes.groupby(records.crashes["date"].dt.year).size()
    if len(counts_by_year) <= 1:
        return
    covered_years = [max(records.coverage.period.clip_to_year(year).years, 1e-9) for year in counts_by_year.index]
    rates = counts_by_year / covered_years
    missing_counts = counts_by_year * (rates.max() / rates - 1)
    incomplete_years = counts_by_year.index[(rates < 0.5 * rates.max()) & (missing_counts > _MIN_MISSING_CRASHES)]
    if len(incomplete_years):
        yield (
            f"The records of {', '.join(map(str, incomplete_years))} have under half the crash rate of the highest "
            "year. If they are incomplete, import them again with `period`, or exclude them from the fit with `years`."
        )
