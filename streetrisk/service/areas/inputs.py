"""The inputs of operations on areas: local files, and an area's stored streets and crashes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import geopandas as gpd
import pandas as pd
import sqlalchemy as sa

from streetrisk.errors import ConflictError, InvalidInputError
from streetrisk.geo.crashes.coverage import CrashCoverage, Period
from streetrisk.geo.crashes.options import CrashSubset
from streetrisk.geo.crashes.records import CrashRecords, CrashSet, select_records
from streetrisk.geo.streets.network import Network, build_network
from streetrisk.geo.streets.reader import Streets
from streetrisk.risk.crash_matching import match_to_streets
from streetrisk.service.areas.queries import list_input_digests, require_area
from streetrisk.service.areas.schemas import CrashFileReport
from streetrisk.service.context import Context
from streetrisk.service.validation import sanitise_file_name
from streetrisk.store.queries import areas as area_queries


@dataclass(frozen=True)
class NamedFile:
    """A local file and its display name. An upload's temporary path differs from the name that the user gave it."""

    path: Path
    name: str

    @classmethod
    def from_path(cls, path: Path, name: str | None = None) -> Self:
        return cls(path, sanitise_file_name(name or path.name))

    @contextmanager
    def prefix_errors_with_file_name(self) -> Iterator[None]:
        try:
            yield
        except InvalidInputError as error:
            raise error.with_prefix(f"{self.name}: ") from error


@dataclass(frozen=True)
class AreaInputs:
    streets_file: str
    network: Network
    crash_sets: list[CrashSet]
    digests: list[str]

    def select_crash_records(self, period: Period | None = None, subset: CrashSubset | None = None) -> CrashRecords:
        """Merge the crash files of `subset` within `period`. Raise `InvalidInputError` if one matches no street."""
        records = select_records(self.crash_sets, subset=subset, period=period)
        # A file imported before the streets was never checked against them, and would add years with no crashes.
        for crash_set in self.crash_sets:
            if crash_set.name in records.file_names:
                match_to_streets(self.network, crash_set.crashes, crash_set.name)
        return records


def load_inputs(context: Context, area: str) -> AreaInputs:
    """Load the area's streets and crash files. Raise `ConflictError` if it has no streets."""
    with context.database.read() as connection:
        require_area(connection, area)
        streets_row = area_queries.find_streets(connection, area, with_data=True)
        crash_file_rows = area_queries.list_crash_files(connection, area, with_data=True)
    if streets_row is None:
        raise ConflictError(f"The area {area} has no streets. Import them first.", code="no_streets")
    return AreaInputs(
        streets_file=streets_row["name"],
        network=load_network(streets_row),
        crash_sets=[load_crash_set(row) for row in crash_file_rows],
        digests=list_input_digests(streets_row, crash_file_rows),
    )


def load_network(streets_row: sa.RowMapping) -> Network:
    lines = gpd.read_parquet(io.BytesIO(streets_row["lines"]))
    points_of_interest = pd.read_parquet(io.BytesIO(streets_row["places"]))
    return build_network(Streets(lines, points_of_interest))


def load_crash_set(crash_file_row: sa.RowMapping) -> CrashSet:
    report = CrashFileReport.model_validate(crash_file_row["report"])
    crashes = pd.read_parquet(io.BytesIO(crash_file_row["crashes"]))
    coverage = CrashCoverage(Period.parse(report.period), report.holds, report.share)
    return CrashSet(report.file, crashes, report.precision, coverage, report.part)
