"""Lookup of columns, values and file names that ignores case, spacing and accents."""

import unicodedata
from collections.abc import Iterable
from itertools import islice
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from streetrisk.errors import InvalidInputError

if TYPE_CHECKING:
    # The API process imports this module at start-up, and pandas is slow to import.
    import pandas as pd

# Added by the table readers. True where a row has more cells than the header, so that its values may be misaligned.
HAS_EXTRA_CELLS_COLUMN = "\0has_extra_cells"


def normalise_name(text: object) -> str:
    """Return only the letters and digits of `text`, in lower case and without accents."""
    decomposed = unicodedata.normalize("NFKD", str(text)).casefold()
    return "".join(character for character in decomposed if character.isalnum())


def normalise_value(text: str) -> str:
    """Normalise as `normalise_name` does, but keep the symbols that distinguish codes: <18 and >18, A+ and A."""
    symbols = "".join(character for character in unicodedata.normalize("NFKC", text) if character in "<>=+")
    return normalise_name(text) + symbols or text.strip()


def normalise_path(path: str) -> tuple[str, ...]:
    """Return a path's parts in a form that is equal on Windows, Linux and macOS, which decomposes accented letters."""
    return PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/").casefold()).parts


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """Return the column that matches the earliest of `names` after normalisation, or None."""
    # Reversed, so that the first of two equivalent columns overwrites the second.
    columns_by_name = {normalise_name(column): column for column in reversed(list(columns))}
    return next((columns_by_name[name] for name in map(normalise_name, names) if name in columns_by_name), None)


def require_column(table: pd.DataFrame, name: str, parameter: str) -> str:
    """Return the column that matches `name`, or raise an error about `parameter`, the option that supplied it."""
    column = name if name in table.columns else find_column(list_column_names(table), [name])
    if column is None:
        raise InvalidInputError(
            f"Invalid `{parameter}`: the file has no column {name!r}. Its columns are {format_column_names(table)}.",
            code="unknown_column",
            parameters=[parameter],
        )
    return column


def list_column_names(table: pd.DataFrame) -> list[str]:
    """Return the named columns that came from the file."""
    return [name for name in table.columns if name and name != HAS_EXTRA_CELLS_COLUMN]


def format_column_names(table: pd.DataFrame) -> str:
    return format_values(list_column_names(table), limit=60)


def format_values(values: Iterable[object], limit: int = 8) -> str:
    """Format the first `limit` distinct values for a message."""
    distinct_values = list(dict.fromkeys(str(value)[:40] for value in islice(values, 10_000)))
    return ", ".join(map(repr, distinct_values[:limit])) + (", …" if len(distinct_values) > limit else "")
