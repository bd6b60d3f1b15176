"""Imports of an area's street file and crash files."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd
import sqlalchemy as sa

from streetrisk.geo.cell_arrays import lonlat_to_cells
from streetrisk.geo.crashes.options import CrashOptions
from streetrisk.geo.crashes.reader import CrashReadResult, preview_columns, read_crashes
from streetrisk.geo.crashes.records import CrashSet, merge_crashes
from streetrisk.geo.streets.network import Network, build_network
from streetrisk.geo.streets.reader import read_streets
from streetrisk.progress import ProgressReporter
from streetrisk.risk.crash_matching import DATUM_OFFSET_WARNING, get_positions, has_datum_offset, match_to_streets
from streetrisk.service.areas.inputs import NamedFile, load_crash_set, load_network
from streetrisk.service.areas.schemas import ColumnPreview, CrashFilePreview, CrashFileReport, CrashReport, StreetReport
from streetrisk.service.context import Context
from streetrisk.service.validation import check_area_name
from streetrisk.store.queries import areas as area_queries

_DIGEST_LENGTH = 16
_DATETIME_UNITS = {"year": "Y", "month": "M", "day": "D"}


def import_streets(
    context: Context,
    area: str,
    file: NamedFile,
    reporter: ProgressReporter,
    *,
    crs: str | None = None,
    layer: str | None = None,
) -> StreetReport:
    """Replace the area's streets, and create the area if it is new. Its fit is unchanged until it is fitted again."""
    check_area_name(area)
    reporter.report_progress("Reading streets", 0.05)
    with file.prefix_errors_with_file_name():
        features, streets = read_streets(file.path, crs=crs, layer=layer)
        reporter.report_progress("Finding intersections", 0.5)
        network = build_network(streets)
    report = StreetReport(
        file=file.name,
        features=len(features),
        streets=len(streets.lines),
        street_km=round(network.site_length_m.sum() / 1000, 2),
        intersections=int((network.arm_counts > 0).sum()),
        stretches=int((network.arm_counts == 0).sum()),
        named_share=round(streets.lines["name"].notna().mean(), 3),
        places=streets.points_of_interest["kind"].value_counts().to_dict(),
    )
    lines_parquet = _to_parquet(streets.lines)
    points_parquet = _to_parquet(streets.points_of_interest)
    row = {
        "id": _compute_digest(lines_parquet, points_parquet),
        "name": file.name,
        "lines": lines_parquet,
        "places": points_parquet,
        "report": report.model_dump(),
    }
    reporter.disable_cancellation()
    with context.database.write() as connection:
        area_queries.replace_streets(connection, area, row)
    return report


def preview_crash_file(file: NamedFile, *, crs: str | None = None, layer: str | None = None) -> CrashFilePreview:
    with file.prefix_errors_with_file_name():
        values_by_column = preview_columns(file.path, CrashOptions(crs=crs, layer=layer))
    columns = [ColumnPreview(name=name, values=values) for name, values in values_by_column.items()]
    return CrashFilePreview(columns=columns)


def import_crashes(
    context: Context,
    area: str,
    files: Sequence[NamedFile],
    options: CrashOptions,
    reporter: ProgressReporter,
    *,
    dry_run: bool,
) -> CrashReport:
    """Store all of `files` or none. A file that the area already has is read again with `options`, and replaced."""
    check_area_name(area)
    with context.database.read() as connection:
        streets_row = area_queries.find_streets(connection, area, with_data=True)
        existing_sets = _load_crash_sets(connection, area)
    network = load_network(streets_row) if streets_row else None
    file_reports = {}
    new_sets = {}
    for index, file in enumerate(files):
        reporter.report_progress("Reading crashes", index / len(files))
        with file.prefix_errors_with_file_name():
            read_result = read_crashes(file.path, options, name=file.name)
        file_id = _compute_crash_file_id(file, options.layer)
        file_reports[file_id] = _build_file_report(file_id, read_result, network)
        new_sets[file_id] = read_result.crash_set
    report = _build_import_report(area, list(file_reports.values()), new_sets, existing_sets, dry_run=dry_run)
    if not dry_run:
        reporter.disable_cancellation()
        with context.database.write() as connection:
            for file_id, crash_set in new_sets.items():
                _store_crash_file(connection, area, crash_set, file_reports[file_id])
            refresh_crash_layer(connection, area)
    return report


def refresh_crash_layer(connection: sa.Connection, area: str) -> None:
    """Rebuild the area's rows of `crashes`. Call this in every transaction that changes the area's crash files."""
    crash_sets = list(_load_crash_sets(connection, area).values())
    area_queries.replace_crashes(connection, area, _build_crash_layer(crash_sets) if crash_sets else pd.DataFrame())


def _load_crash_sets(connection: sa.Connection, area: str) -> dict[str, CrashSet]:
    """Return the area's crash files by id, the oldest first."""
    return {row["id"]: load_crash_set(row) for row in area_queries.list_crash_files(connection, area, with_data=True)}


def _store_crash_file(connection: sa.Connection, area: str, crash_set: CrashSet, report: CrashFileReport) -> None:
    crashes_parquet = _to_parquet(crash_set.crashes)
    row = {
        "id": report.id,
        "name": crash_set.name,
        "digest": _compute_digest(crashes_parquet, crash_set.to_digest_bytes()),
        "crashes": crashes_parquet,
        "report": report.model_dump(),
    }
    area_queries.replace_crash_file(connection, area, row)


def _build_crash_layer(crash_sets: Sequence[CrashSet]) -> pd.DataFrame:
    crashes = merge_crashes([_add_date_text(crash_set) for crash_set in crash_sets])
    return crashes[["lon", "lat"]].assign(
        crash=range(1, len(crashes) + 1),
        h3=lonlat_to_cells(get_positions(crashes)),
        year=crashes["date"].dt.year,
        date=crashes["date_text"],
        mode=crashes["pedestrian"].map({True: "pedestrian", False: "other"}),
        severity=crashes["severity"].astype(str),
    )


def _add_date_text(crash_set: CrashSet) -> CrashSet:
    """Add the column `date_text`, with the precision of the file: 2014, 2014-03 or 2014-03-09."""
    dates = crash_set.crashes["date"].to_numpy().astype(f"datetime64[{_DATETIME_UNITS[crash_set.precision]}]")
    return replace(crash_set, crashes=crash_set.crashes.assign(date_text=dates.astype(str)))


def _build_file_report(file_id: str, read_result: CrashReadResult, network: Network | None) -> CrashFileReport:
    crash_set = read_result.crash_set
    crashes = crash_set.crashes
    coverage = crash_set.coverage
    severity_counts = crashes["severity"][crashes["pedestrian"]].value_counts()
    off_street_count = None
    notes = list(read_result.notes)
    if network:
        off_street_count = int((match_to_streets(network, crashes, crash_set.name) < 0).sum())
        if has_datum_offset(network, crashes):
            notes.append(DATUM_OFFSET_WARNING)
    return CrashFileReport(
        id=file_id,
        file=crash_set.name,
        rows=read_result.row_count,
        crashes=len(crashes),
        pedestrian_crashes=int(crashes["pedestrian"].sum()),
        skipped=read_result.skipped_rows,
        first_position={axis: round(crashes[axis][0], 6) for axis in ("lat", "lon")},
        columns=read_result.columns,
        period=str(coverage.period),
        years=round(coverage.period.years, 4),
        precision=crash_set.precision,
        holds=coverage.subset,
        share=coverage.fraction,
        part=crash_set.is_part,
        severities=severity_counts[severity_counts > 0].to_dict(),
        off_street=off_street_count,
        notes=notes,
    )


def _build_import_report(
    area: str,
    file_reports: list[CrashFileReport],
    new_sets: dict[str, CrashSet],
    existing_sets: dict[str, CrashSet],
    *,
    dry_run: bool,
) -> CrashReport:
    imported_crashes = merge_crashes(list(new_sets.values()))
    count_before = _count_distinct_crashes(existing_sets)
    count_after = _count_distinct_crashes(existing_sets | new_sets)
    skipped_rows = defaultdict(list)
    for file_report in file_reports:
        for reason, row_numbers in file_report.skipped.items():
            skipped_rows[reason].extend(row_numbers)
    return CrashReport(
        area=area,
        dry_run=dry_run,
        rows=sum(file_report.rows for file_report in file_reports),
        crashes=len(imported_crashes),
        pedestrian_crashes=int(imported_crashes["pedestrian"].sum()),
        skipped=dict(skipped_rows),
        first_position=file_reports[0].first_position,
        new_crashes=max(count_after - count_before, 0),
        area_crashes=count_after,
        files=file_reports,
    )


def _count_distinct_crashes(crash_sets: Mapping[str, CrashSet]) -> int:
    return len(merge_crashes(list(crash_sets.values()))) if crash_sets else 0


def _compute_crash_file_id(file: NamedFile, layer: str | None) -> str:
    with file.path.open("rb") as stream:
        content_digest = hashlib.file_digest(stream, "sha256").digest()
    return _compute_digest(content_digest, (layer or "").encode())


def _to_parquet(table: pd.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.to_parquet(buffer)
    return buffer.getvalue()


def _compute_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:_DIGEST_LENGTH]
