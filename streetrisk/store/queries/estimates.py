"""The precedence of evidence: which estimate a cell gets when several sources cover it.

The source with the highest precedence wins. A fit covers all streets of a cell and panoramas only their spots, so
every fit ranks above imagery. Between fits, `queries/fits.py` stores the outcome in `cells.answers`.

Points, batches and features all read `select_active_cells`. Tiles read the same sources from `cell_blocks`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from streetrisk.store.schema import BOUNDS_COLUMNS, cells, clips, fits, imagery_cells, sites, store_state

_IMAGERY_COUNTED = "pedestrian crashes at the photographed spots"
# Below every fit's. Tiles compare this value, and `select_active_cells` applies the same order in SQL.
_IMAGERY_PRECEDENCE = 0
_FIT_COLUMNS = ("years", "basis", "calibrated", "counted", "model", "precedence")
_CELLS_PER_QUERY = 10_000


def select_with_fit(table: sa.Table) -> sa.Select[Any]:
    """Select the rows of `cells`, `sites` or `corridors`, each with the columns of its fit."""
    # The concatenation hides the index on `table.area`. SQLite would otherwise start from a fit and scan all its rows.
    is_same_area = fits.c.area == table.c.area + sa.literal_column("''")
    return sa.select(table, *fits.c[_FIT_COLUMNS]).outerjoin_from(table, fits, is_same_area)


def select_imagery_cells() -> sa.Select[Any]:
    """Select `imagery_cells` with the columns of `select_with_fit(cells)`. Those that only fits have are null."""
    # The constants are inlined, since `Database.fetch_all_async` binds only the caller's parameters.
    values: dict[str, sa.ColumnElement[Any]] = {
        **dict(imagery_cells.c.items()),
        "interval_low": imagery_cells.c.low,
        "interval_high": imagery_cells.c.high,
        "basis": sa.literal_column("'imagery'", sa.Text),
        "counted": sa.literal_column(f"'{_IMAGERY_COUNTED}'", sa.Text),
        "precedence": sa.cast(sa.literal_column(str(_IMAGERY_PRECEDENCE)), sa.BigInteger),
    }
    columns = select_with_fit(cells).selected_columns
    return sa.select(
        *(values.get(name, sa.cast(sa.null(), column.type)).label(name) for name, column in columns.items())
    )


def select_active_cells(build_filter: Callable[[sa.Table], sa.ColumnElement[bool]] | None = None) -> sa.Subquery:
    """Select each cell once, from the source with the highest precedence.

    `build_filter` is applied to both `cells` and `imagery_cells`, so that each can use its own indexes.
    """
    has_fit = sa.exists().where(cells.c.h3 == imagery_cells.c.h3)
    from_fits = select_with_fit(cells).where(cells.c.answers)
    from_imagery = select_imagery_cells().where(~has_fit)
    if build_filter:
        from_fits = from_fits.where(build_filter(cells))
        from_imagery = from_imagery.where(build_filter(imagery_cells))
    return sa.union_all(from_fits, from_imagery).subquery()


def list_cell_estimates(connection: sa.Connection, cell_ids: Sequence[int], columns: tuple[str, ...]) -> list[Any]:
    """Return `columns` for each of `cell_ids` that has an estimate, in no particular order."""
    active_cells = select_active_cells()
    query = sa.select(*active_cells.c[columns]).where(active_cells.c.h3.in_(sa.bindparam("cell_ids")))
    rows: list[Any] = []
    for start in range(0, len(cell_ids), _CELLS_PER_QUERY):
        rows += connection.execute(query, {"cell_ids": cell_ids[start : start + _CELLS_PER_QUERY]}).all()
    return rows


_UNUSED_CELL_COLUMNS = ("lon", "lat", "wkt", "variance", "answers", "precedence")
_ESTIMATE_COLUMNS = tuple(
    column.name for column in select_with_fit(cells).selected_columns if column.name not in _UNUSED_CELL_COLUMNS
)
_SITE_COLUMNS = tuple(column.name for column in sites.c if column.name not in ("wkt", "variance", *BOUNDS_COLUMNS))


def _build_cell_evidence_query() -> sa.Select[Any]:
    cell = sa.bindparam("cell", type_=sa.BigInteger)
    estimate = select_active_cells(lambda table: table.c.h3 == cell)
    spot_count = sa.select(imagery_cells.c.spots).where(imagery_cells.c.h3 == cell).scalar_subquery()
    has_clips = sa.exists().where(clips.c.h3 == cell)
    is_top_site = (sites.c.area == estimate.c.area) & (sites.c.site == estimate.c.site)
    # `store_state` has exactly one row, so the query returns a row even for a cell with no estimate.
    joined = store_state.outerjoin(estimate, sa.true()).outerjoin(sites, is_top_site)
    return sa.select(spot_count, has_clips, *estimate.c[_ESTIMATE_COLUMNS], *sites.c[_SITE_COLUMNS]).select_from(joined)


CELL_EVIDENCE_QUERY = _build_cell_evidence_query()
"""Takes the parameter `cell`, and returns one row for `CellEvidence.from_row`."""


class CellEvidence(NamedTuple):
    """What the store holds for one cell."""

    estimate: dict[str, Any] | None
    """The cell's row of `select_active_cells`."""
    site: dict[str, Any] | None
    """The site that contributes most to the estimate. None unless the estimate is from a fit."""
    spot_count: int
    """The number of photographed spots, whichever source the estimate is from."""
    has_clips: bool

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        spot_count, has_clips, *values = row
        estimate = dict(zip(_ESTIMATE_COLUMNS, values, strict=False))
        site = dict(zip(_SITE_COLUMNS, values[len(_ESTIMATE_COLUMNS) :], strict=True))
        return cls(
            estimate=None if estimate["h3"] is None else estimate,
            site=None if site["site"] is None else site,
            spot_count=spot_count or 0,
            has_clips=has_clips,
        )
