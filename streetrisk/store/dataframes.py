"""Query results as pandas data frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import shapely
import sqlalchemy as sa

_DTYPES = {float: "float64", int: "Int64", bool: "bool", str: "str"}
_ROWS_PER_FETCH = 50_000


def read_dataframe(connection: sa.Connection, query: sa.Select[Any]) -> pd.DataFrame:
    """Run `query`. Dtypes follow its column types, even with no rows. A `wkt` column is parsed into `geometry`."""
    dtypes = {column.name: _DTYPES[column.type.python_type] for column in query.selected_columns}
    batches = [_build_dataframe(rows, dtypes) for rows in connection.execute(query).partitions(_ROWS_PER_FETCH)]
    frame = pd.concat(batches or [_build_dataframe([], dtypes)], ignore_index=True)
    if "wkt" in frame:
        frame["geometry"] = shapely.from_wkt(frame.pop("wkt").to_numpy(object))
    return frame


def _build_dataframe(rows: Sequence[Any], dtypes: Mapping[str, str]) -> pd.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * len(dtypes)
    return pd.DataFrame(
        {name: pd.array(list(values), dtypes[name]) for name, values in zip(dtypes, columns, strict=True)}
    )
