"""Merging of an area's crash files: each crash counts once, and files of different coverage are never combined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import combinations, permutations, product
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from streetrisk.arrays import IntArray, label_components
from streetrisk.errors import ConflictError
from streetrisk.geo.cell_arrays import lonlat_to_cells
from streetrisk.geo.crashes.coverage import CrashCoverage, Period
from streetrisk.geo.crashes.options import CrashSubset
from streetrisk.geo.geodesy import to_xyz
from streetrisk.geo.tabular.dates import DATETIME_DTYPES, DatePrecision

# A district is an H3 cell at this resolution, about 1 km across.
_DISTRICT_RESOLUTION = 8
_MIN_CRASHES_TO_COMPARE = 20
_MIN_CRASHES_TO_COMPARE_DISTRICTS = 100
_MIN_AGREEMENT = 0.7
_MIN_DISTRICT_OVERLAP = 0.4
# Another export may round the coordinates or use another CRS.
_POSITION_TOLERANCE_M = 2.0
# How far a later file can move a crash and still identify it by its id.
_MAX_CORRECTION_M = 1000.0


@dataclass(frozen=True)
class CrashSet:
    """The crashes of one file."""

    name: str
    crashes: pd.DataFrame  # `lon`, `lat`, `date`, `pedestrian`, `severity`, and `key`: the id's hash, or 0 without one
    precision: DatePrecision
    coverage: CrashCoverage
    is_part: bool = False  # declared to complement the other files of its period

    def to_digest_bytes(self) -> bytes:
        """Return the coverage and `is_part` as input for a digest. Stored digests depend on this exact format."""
        coverage = self.coverage
        period_text = f"Period(runs={coverage.period.date_ranges!r})"
        coverage_text = f"Coverage(period={period_text}, holds={coverage.subset!r}, share={coverage.fraction!r})"
        return f"({coverage_text}, {self.is_part!r})".encode()


@dataclass(frozen=True)
class CrashRecords:
    """The distinct crashes of the files that a fit uses."""

    crashes: pd.DataFrame
    coverage: CrashCoverage
    file_names: tuple[str, ...]
    excluded_file_names: tuple[str, ...] = ()  # files with another subset or sample fraction

    def clip_to_period(self, period: Period) -> CrashRecords:
        coverage = replace(self.coverage, period=self.coverage.period & period)
        return replace(self, crashes=self.crashes[period.contains(self.crashes["date"])], coverage=coverage)


class _OverlapCounts(NamedTuple):
    """Counts of pedestrian crashes in the period and the districts that two files have in common."""

    first: int
    second: int
    common: int


def merge_crashes(crash_sets: Sequence[CrashSet]) -> pd.DataFrame:
    """Return the distinct crashes of `crash_sets`.

    Of rows with the same id, the last file's is kept. Identical rows without an id are kept as many times as they
    occur in any one file.
    """
    rows = pd.concat(
        [crash_set.crashes.assign(file=index) for index, crash_set in enumerate(crash_sets)], ignore_index=True
    )
    if len(crash_sets) == 1 or rows.empty:
        return rows.drop(columns="file")
    rows["position_cluster"] = _cluster_positions(rows)
    rows["truncated_date"] = _truncate_dates(rows["date"], crash_sets)
    # The rows with ids are now distinct, so they count as one file.
    rows_with_id = _deduplicate_by_id(rows).assign(file=-1)
    rows = _deduplicate_by_value(pd.concat([rows_with_id, rows[rows["key"] == 0]]))
    return rows.sort_index()[list(crash_sets[0].crashes.columns)].reset_index(drop=True)


def _deduplicate_by_id(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the distinct crashes among the rows that have an id."""
    rows = rows.assign(year=rows["date"].dt.year)
    # Two agencies may use the same id, so a row far from its id's first row is a different crash.
    first_lon_lat = rows.groupby(["key", "year"])[["lon", "lat"]].transform("first").to_numpy()
    distances_m = np.linalg.norm(to_xyz(first_lon_lat) - to_xyz(rows[["lon", "lat"]].to_numpy()), axis=1)
    rows["id_collision_cluster"] = rows["position_cluster"].where(distances_m > _MAX_CORRECTION_M, -1)
    id_columns = ["key", "year", "id_collision_cluster"]
    rows = _number_occurrences(rows[rows["key"] != 0], id_columns)
    maxima = rows.groupby([*id_columns, "occurrence"])[["pedestrian", "severity"]].transform("max")
    return rows.assign(**maxima).drop_duplicates([*id_columns, "occurrence"], keep="last")


def _deduplicate_by_value(rows: pd.DataFrame) -> pd.DataFrame:
    value_columns = ["position_cluster", "truncated_date", "pedestrian"]
    rows = _number_occurrences(rows, value_columns)
    rows["severity"] = rows.groupby([*value_columns, "occurrence"])["severity"].transform("max")
    return rows.drop_duplicates([*value_columns, "occurrence"])


def _number_occurrences(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Add `occurrence`, which numbers the rows of one file that are equal in `columns`, the most severe first."""
    by_severity = rows.sort_values("severity", ascending=False, kind="stable")
    return rows.assign(occurrence=by_severity.groupby(["file", *columns]).cumcount())


def _cluster_positions(rows: pd.DataFrame) -> IntArray:
    """Return a label for each row, equal for rows within `_POSITION_TOLERANCE_M` of each other."""
    distinct_lon_lat, inverse = np.unique(rows[["lon", "lat"]].to_numpy(), axis=0, return_inverse=True)
    pairs = KDTree(to_xyz(distinct_lon_lat)).query_pairs(_POSITION_TOLERANCE_M, output_type="ndarray")
    return label_components(len(distinct_lon_lat), *pairs.T)[inverse]


def _truncate_dates(dates: pd.Series, crash_sets: Sequence[CrashSet]) -> np.ndarray:
    """Truncate each date to the coarsest precision of the files that cover it, so that the files are comparable."""
    truncated = dates.to_numpy().copy()
    for crash_set in crash_sets:
        if crash_set.precision != "day":
            is_covered = crash_set.coverage.period.contains(dates)
            truncated[is_covered] = truncated[is_covered].astype(DATETIME_DTYPES[crash_set.precision])
    return np.asarray(truncated)


def select_records(
    crash_sets: Sequence[CrashSet], *, subset: CrashSubset | None = None, period: Period | None = None
) -> CrashRecords:
    """Merge the files of `subset`, by default the most complete subset, clipped to `period`.

    Raises `ConflictError` if there is no such file, or if the files contradict their declared coverage.
    """
    candidates = [crash_set for crash_set in crash_sets if period is None or crash_set.coverage.period & period]
    available_keys = {
        _get_subset_key(crash_set)
        for crash_set in candidates
        if _has_pedestrians(crash_set) and subset in (None, crash_set.coverage.subset)
    }
    if not available_keys:
        files = "; ".join(
            f"{crash_set.name}: {crash_set.coverage.description}, {crash_set.coverage.period}"
            for crash_set in crash_sets
        )
        raise ConflictError(
            f"The area has no matching records of pedestrian crashes. It has: {files or 'no crash files'}.",
            code="no_crash_records",
        )
    selected_key = min(available_keys, key=lambda key: (get_args(CrashSubset).index(key[0]), -key[1]))
    selected_subset, fraction = selected_key
    if period:
        candidates = [_clip_crash_set(crash_set, period) for crash_set in candidates]
    selected = [crash_set for crash_set in candidates if _get_subset_key(crash_set) == selected_key]
    excluded = [crash_set for crash_set in candidates if _get_subset_key(crash_set) != selected_key]

    # A file without pedestrian crashes does not extend the period.
    pedestrian_sets = [crash_set for crash_set in selected if _has_pedestrians(crash_set)] or selected
    for first, second in combinations(pedestrian_sets, 2):
        _check_agreement(first, second)
    if selected_subset == "all" and subset is None:
        for complete, partial in product(pedestrian_sets, excluded):
            _check_containment(complete, partial)
    _check_same_districts(pedestrian_sets)

    full_period = Period.from_ranges(
        date_range for crash_set in pedestrian_sets for date_range in crash_set.coverage.period.date_ranges
    )
    records = CrashRecords(
        merge_crashes(selected),
        CrashCoverage(full_period, selected_subset, fraction),
        file_names=tuple(crash_set.name for crash_set in selected),
        excluded_file_names=tuple(crash_set.name for crash_set in excluded),
    )
    return records.clip_to_period(full_period)


def _get_subset_key(crash_set: CrashSet) -> tuple[CrashSubset, float]:
    """Return the values that two files must share for their crashes to be counted together."""
    return crash_set.coverage.subset, crash_set.coverage.fraction


def _has_pedestrians(crash_set: CrashSet) -> bool:
    return bool(crash_set.crashes["pedestrian"].any())


def _clip_crash_set(crash_set: CrashSet, period: Period) -> CrashSet:
    """Clip to `period`, which must not split a month or year that the file's dates cannot resolve."""
    clipped_period = crash_set.coverage.period & period
    original_boundaries = {day for date_range in crash_set.coverage.period.date_ranges for day in date_range}
    for first, last in clipped_period.date_ranges:
        for boundary, first_day_after_boundary in ((first, first), (last, last + timedelta(days=1))):
            if boundary not in original_boundaries and not _is_precision_boundary(
                first_day_after_boundary, crash_set.precision
            ):
                raise ConflictError(
                    f"{crash_set.name} dates its crashes by {crash_set.precision}, "
                    f"so a period cannot start or end on {boundary}.",
                    code="period_too_precise",
                )
    crashes = crash_set.crashes[clipped_period.contains(crash_set.crashes["date"])]
    return replace(crash_set, crashes=crashes, coverage=replace(crash_set.coverage, period=clipped_period))


def _is_precision_boundary(day: date, precision: DatePrecision) -> bool:
    return {"day": True, "month": day.day == 1, "year": (day.month, day.day) == (1, 1)}[precision]


def _find_districts(crashes: pd.DataFrame) -> IntArray:
    return lonlat_to_cells(crashes[["lon", "lat"]].to_numpy(), _DISTRICT_RESOLUTION)


def _select_pedestrian_crashes(crash_set: CrashSet, period: Period) -> pd.DataFrame:
    crashes = crash_set.crashes
    return crashes[crashes["pedestrian"] & period.contains(crashes["date"])]


def _count_overlap(first: CrashSet, second: CrashSet) -> _OverlapCounts | None:
    """Return None if either file is declared a part, or if the files overlap too little to be compared."""
    common_period = first.coverage.period & second.coverage.period
    if not common_period or first.is_part or second.is_part:
        return None
    first_crashes = _select_pedestrian_crashes(first, common_period)
    second_crashes = _select_pedestrian_crashes(second, common_period)
    first_districts = _find_districts(first_crashes)
    second_districts = _find_districts(second_crashes)
    first_mask = np.isin(first_districts, second_districts)
    second_mask = np.isin(second_districts, first_districts)
    first_count = int(first_mask.sum())
    second_count = int(second_mask.sum())
    if max(first_count, second_count) < _MIN_CRASHES_TO_COMPARE or max(first_mask.mean(), second_mask.mean()) < 0.5:
        return None
    union = merge_crashes(
        [replace(first, crashes=first_crashes[first_mask]), replace(second, crashes=second_crashes[second_mask])]
    )
    return _OverlapCounts(first_count, second_count, first_count + second_count - len(union))


def _check_agreement(first: CrashSet, second: CrashSet) -> None:
    """Require two files of the same subset to have mostly the same crashes where they overlap."""
    counts = _count_overlap(first, second)
    if counts is None:
        return
    common_period = first.coverage.period & second.coverage.period
    smaller = first if counts.first < counts.second else second
    # A file that is a subset of another is harmless, unless it is also the only source for other years.
    is_redundant = smaller.coverage.period == common_period
    required_count = min(counts.first, counts.second) if is_redundant else max(counts.first, counts.second)
    if counts.common < _MIN_AGREEMENT * required_count:
        raise ConflictError(
            f"{first.name} and {second.name} cannot both contain all crashes of {common_period}: in the same "
            f"districts they have {counts.first:,} and {counts.second:,} pedestrian crashes, and only "
            f"{counts.common:,} in common. Import each again with `sample`, `only=fatal` or `only=severe`, or with "
            "`part` if they complement each other.",
            code="inconsistent_crash_files",
            parameters=["sample", "only", "part"],
        )


def _check_containment(complete: CrashSet, partial: CrashSet) -> None:
    """Require a file that is assumed complete to contain most crashes of a sample or a register of deaths."""
    counts = _count_overlap(complete, partial)
    if counts is None or counts.second < _MIN_CRASHES_TO_COMPARE:
        return
    if counts.common < _MIN_AGREEMENT * counts.second:
        raise ConflictError(
            f"{complete.name} is assumed to contain all crashes, but it has only {counts.common:,} of the "
            f"{counts.second:,} pedestrian crashes that {partial.name} has for the same period and districts. Import "
            "it again with `sample`, `only=fatal` or `only=severe`, or fit with `holds=all` if it is complete.",
            code="incomplete_crash_file",
            parameters=["sample", "only", "holds"],
        )


def _check_same_districts(crash_sets: Sequence[CrashSet]) -> None:
    """Require files of different periods to cover the same districts, since a fit has one period for all of them."""
    arrays_by_period: dict[Period, list[IntArray]] = {}
    for crash_set in crash_sets:
        pedestrian_crashes = crash_set.crashes[crash_set.crashes["pedestrian"]]
        arrays_by_period.setdefault(crash_set.coverage.period, []).append(_find_districts(pedestrian_crashes))
    districts_by_period = {period: np.concatenate(arrays) for period, arrays in arrays_by_period.items()}
    for (period, districts), (other_period, other_districts) in permutations(districts_by_period.items(), 2):
        if min(len(districts), len(other_districts)) < _MIN_CRASHES_TO_COMPARE_DISTRICTS:
            continue
        # A sparse file lacks districts by chance, so only a dense one shows that it does not cover them.
        is_other_dense = len(other_districts) >= 5 * len(np.unique(other_districts))
        if is_other_dense and np.isin(districts, other_districts).mean() < _MIN_DISTRICT_OVERLAP:
            raise ConflictError(
                f"The crash files of {period} and of {other_period} cover different districts. Fit with `years` set "
                "to the years that all districts have, or import the districts as separate areas.",
                code="different_districts",
                parameters=["years"],
            )
