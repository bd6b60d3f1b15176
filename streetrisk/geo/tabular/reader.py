"""Readers of CSV and Excel files as tables of text. They detect the encoding, the separator and the header row."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pandas as pd
from bs4 import UnicodeDammit

from streetrisk.errors import InvalidInputError, TooLargeError, UnsupportedFormatError
from streetrisk.geo.io.formats import translate_read_errors
from streetrisk.geo.io.limits import check_cell_count, check_table_size
from streetrisk.geo.tabular.columns import HAS_EXTRA_CELLS_COLUMN

_SEPARATORS = ",;\t|"
_DEFAULT_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_SAMPLE_ROWS = 60
_SAMPLE_CHARACTERS = 100_000
_BATCH_ROWS = 20_000
_MAX_LINE_LENGTH = 500_000
_NULL_VALUES = ["na", "n/a", "#n/a", "nan", "null", "<null>", "-", "--", "?"]
_LETTER = re.compile(r"[^\W\d]")


def read_csv(content: bytes, *, encoding: str | None = None) -> pd.DataFrame:
    """Return the cells as stripped text, with "" for nulls. The index is the row number that a spreadsheet shows."""
    estimated_row_count = count_lines(content) - 1
    check_table_size(estimated_row_count)
    text = _decode_text(content, encoding)
    sample = text[:_SAMPLE_CHARACTERS]
    separator = max(_SEPARATORS, key=lambda candidate: _score_separator(sample, candidate))
    check_cell_count(text.count(separator))
    return _build_table(_iter_rows(text, separator), estimated_row_count)


def count_lines(content: bytes) -> int:
    return max(content.count(b"\n"), content.count(b"\r"))


def read_sheets(path: Path) -> dict[str, pd.DataFrame]:
    """Return each sheet of an .xlsx workbook by its title, in the form that `read_csv` returns."""
    import openpyxl  # The import takes 0.25 s, and only workbooks need it.

    with path.open("rb") as file, translate_read_errors("Excel workbook"), warnings.catch_warnings():
        # openpyxl warns about the styles and extensions that it ignores.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as workbook:
                for sheet in workbook.worksheets:
                    sheet.reset_dimensions()
                return {sheet.title: _build_table(map(_to_text_row, sheet.values)) for sheet in workbook.worksheets}
        except (KeyError, OSError, ParseError) as error:
            raise UnsupportedFormatError("The file is not an .xlsx workbook. Save it as .xlsx or CSV.") from error


def to_text_table(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the cells to stripped text, with "" for nulls. Drop binary columns."""
    table = table.loc[:, [pd.api.types.infer_dtype(column) != "bytes" for _, column in table.items()]]
    text_columns = {name: column.astype("str").fillna("").str.strip() for name, column in table.items()}
    text_table = pd.DataFrame(text_columns, table.index)
    return text_table.apply(lambda column: column.mask(column.str.lower().isin(_NULL_VALUES), ""))


def _decode_text(content: bytes, encoding: str | None) -> str:
    decoded = UnicodeDammit(content, [encoding] if encoding else [], user_encodings=_DEFAULT_ENCODINGS)
    if encoding and decoded.original_encoding != decoded.find_codec(encoding):
        raise InvalidInputError(
            f"The file is not text in the encoding {encoding!r}. Set `encoding` to another, such as cp1251 or "
            "shift_jis.",
            code="invalid_encoding",
            parameters=["encoding"],
        )
    text = decoded.unicode_markup or ""
    # Many NUL characters indicate binary data, or UTF-16 without a byte order mark.
    if text.count("\0", 0, 1000) > 5:
        raise UnsupportedFormatError(
            "The file is not text, Excel or a GIS format. If it is UTF-16 text, set `encoding`.",
            parameters=["encoding"],
        )
    return text.replace("\0", "")


def _to_text_row(cells: Iterable[object]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]


def _iter_lines(text: str) -> Iterator[str]:
    """Yield the lines with their endings. `io.StringIO` would copy the text, at four bytes per character."""
    for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text):
        if line.end() - line.start() > _MAX_LINE_LENGTH:
            raise TooLargeError(
                f"A line exceeds the limit of {_MAX_LINE_LENGTH:,} characters. Expected a table with one row per line.",
                code="line_too_long",
            )
        yield line[0]


def _iter_rows(text: str, separator: str) -> Iterator[list[str]]:
    reader = csv.reader(_iter_lines(text), delimiter=separator, skipinitialspace=True)
    last_line_number = 0
    column_count = 0
    try:
        for row in reader:
            # An unclosed quotation mark merges the following rows into one multi-line cell.
            is_multiline = reader.line_num > last_line_number + 1
            if is_multiline and any("\n" in cell and cell.count(separator) >= max(column_count - 1, 2) for cell in row):
                raise csv.Error
            last_line_number = reader.line_num
            column_count = max(column_count, len(row))
            yield row
    except csv.Error as error:
        raise InvalidInputError(
            f"A quotation mark on line {last_line_number + 1} is not closed. Close or remove it.", code="unclosed_quote"
        ) from error


def _count_text_cells(row: Sequence[str]) -> int:
    """Count the distinct cells that contain a letter."""
    return len({cell for cell in row if _LETTER.search(cell)})


def _score_separator(sample: str, separator: str) -> int:
    """Return a score that is high if the header has many names and many rows have the header's width."""
    rows = list(islice(csv.reader(_iter_lines(sample), delimiter=separator, skipinitialspace=True), _SAMPLE_ROWS))
    header = max(rows, key=_count_text_cells, default=[])
    return (_count_text_cells(header) - 1) * sum(abs(len(row) - len(header)) <= 1 for row in rows)


def _build_table(rows: Iterator[list[str]], estimated_row_count: int = 0) -> pd.DataFrame:
    sample_rows = list(islice(rows, _SAMPLE_ROWS))
    # A title or a note has fewer text cells than the header, and a data row never has more.
    header_index = max(range(len(sample_rows)), key=lambda index: _count_text_cells(sample_rows[index]), default=0)
    header = sample_rows[header_index] if sample_rows else []
    column_count = len(header)
    check_table_size(estimated_row_count, column_count)
    column_names = _make_unique_names(header)
    data_rows = (
        (row_number, row)
        for row_number, row in enumerate(chain(sample_rows[header_index + 1 :], rows), header_index + 2)
        if any(map(str.strip, row)) and row != header
    )
    tables = []
    row_count = 0
    while rows_by_number := dict(islice(data_rows, _BATCH_ROWS)):
        row_count += len(rows_by_number)
        check_table_size(row_count, column_count)
        cells = [row[:column_count] + [""] * (column_count - len(row)) for row in rows_by_number.values()]
        has_extra_cells = [any(map(str.strip, row[column_count:])) for row in rows_by_number.values()]
        table = to_text_table(pd.DataFrame(cells, list(rows_by_number), column_names))
        tables.append(table.assign(**{HAS_EXTRA_CELLS_COLUMN: has_extra_cells}))
    if not tables:
        return pd.DataFrame(columns=column_names, dtype="str").assign(**{HAS_EXTRA_CELLS_COLUMN: False})
    return pd.concat(tables)


def _make_unique_names(header: Sequence[str]) -> list[str]:
    """Collapse whitespace in the header's names, and append the column number to each duplicate."""
    names = [" ".join(name.split()) for name in header]
    return [name if names.index(name) == index else f"{name} ({index + 1})" for index, name in enumerate(names)]
