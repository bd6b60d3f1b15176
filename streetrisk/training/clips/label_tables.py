"""Readers of the CSV tables that label a directory of videos with accident times and contact points."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streetrisk.errors import InvalidInputError
from streetrisk.geo.tabular.columns import (
    HAS_EXTRA_CELLS_COLUMN,
    find_column,
    format_values,
    list_column_names,
    normalise_path,
)
from streetrisk.geo.tabular.numbers import parse_numbers
from streetrisk.geo.tabular.reader import read_csv
from streetrisk.inference.clips.video.reader import open_video_path

_MAX_FOLD = 1_000_000


@dataclass(frozen=True)
class ClipLabel:
    video_path: Path
    accident_s: float | None
    fold: int | None


@dataclass(frozen=True)
class _Row:
    location: str
    """The row number and the table's path, for error messages."""
    texts: dict[str, str]
    numbers: dict[str, float]
    """NaN where the text is not a number."""

    def get_number(self, column: str, maximum: float) -> float:
        """Return the value of `column`, which must be from 0 to `maximum`."""
        if not 0 <= self.numbers[column] <= maximum:
            raise InvalidInputError(
                f"{self.location}: {column} is {self.texts[column]!r}, but must be a number from 0 to {maximum:,.7g}."
            )
        return self.numbers[column]


def read_labels(table_path: Path) -> list[ClipLabel]:
    """Read a table of `file` and `accident_time_s`, with optional `fold` and `label`.

    `file` is relative to the table's directory. If no file has that exact name, the normalised paths are compared.
    """
    directory = table_path.parent
    paths_by_normalised_name = {normalise_path(str(path.relative_to(directory))): path for path in directory.rglob("*")}
    labels: dict[Path, ClipLabel] = {}
    for row in _iter_rows(table_path, ("file", "accident_time_s"), optional_columns=("fold", "label")):
        name = Path(row.texts["file"].replace("\\", "/"))
        exact_path = directory / name
        video_path = exact_path if exact_path.is_file() else paths_by_normalised_name.get(normalise_path(str(name)))
        if name.is_absolute() or ".." in name.parts or video_path is None or not video_path.is_file():
            raise InvalidInputError(f"{row.location} names {row.texts['file']!r}, which is not in {directory}.")
        if video_path in labels:
            raise InvalidInputError(f"{row.location}: {name} already has a row. Keep one, with its first accident.")
        labels[video_path] = _parse_label(row, video_path)
    return list(labels.values())


def read_contact_points(table_path: Path, clip_names: list[str]) -> list[tuple[float, float] | None]:
    """Return the point of first contact for each of `clip_names`, or None. Rows of other clips are ignored."""
    points_by_name = {
        normalise_path(row.texts["file"]): (row.get_number("contact_x", 1), row.get_number("contact_y", 1))
        for row in _iter_rows(table_path, ("file", "contact_x", "contact_y"))
    }
    points = [points_by_name.get(normalise_path(name)) for name in clip_names]
    if not any(points):
        raise InvalidInputError(f"{table_path} names none of the clips, which are {format_values(clip_names, 3)}.")
    return points


def _parse_label(row: _Row, video_path: Path) -> ClipLabel:
    with open_video_path(video_path) as video:
        duration_s = video.duration_s
    has_accident = bool(row.texts["accident_time_s"])
    accident_s = row.get_number("accident_time_s", duration_s) if has_accident else None
    if row.texts.get("label") and row.get_number("label", 1) != int(has_accident):
        raise InvalidInputError(f"{row.location}: label must be 1 if there is an accident_time_s, and otherwise 0.")
    fold = int(row.get_number("fold", _MAX_FOLD)) if "fold" in row.texts else None
    return ClipLabel(video_path, accident_s, fold)


def _iter_rows(path: Path, required_columns: tuple[str, ...], optional_columns: tuple[str, ...] = ()) -> Iterator[_Row]:
    table = read_csv(path.read_bytes())
    header = list_column_names(table)
    columns = {}
    for name in (*required_columns, *optional_columns):
        if header_name := find_column(header, [name]):
            columns[name] = table[header_name]
    if not columns.keys() >= set(required_columns):
        raise InvalidInputError(
            f"{path} needs the columns {', '.join(required_columns)}. It has: {format_values(header)}."
        )
    if table.empty:
        raise InvalidInputError(f"{path} has no rows under its header.")
    numeric_columns = {name: parse_numbers(column).tolist() for name, column in columns.items()}
    for index, (row_number, has_extra_cells) in enumerate(table[HAS_EXTRA_CELLS_COLUMN].items()):
        location = f"Row {row_number} of {path}"
        if has_extra_cells:
            raise InvalidInputError(f"{location} has more cells than the header.")
        texts = {name: str(column.iloc[index]) for name, column in columns.items()}
        numbers = {name: column[index] for name, column in numeric_columns.items()}
        yield _Row(location, texts, numbers)
