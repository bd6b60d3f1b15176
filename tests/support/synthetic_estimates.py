"""Estimates with arbitrary rates, written straight to the store without fitting or running a model."""

from datetime import UTC, datetime
from itertools import batched

import numpy as np

from streetrisk.geo.bounds import compute_search_bounds
from streetrisk.geo.cell_arrays import get_cell_centres
from streetrisk.geo.cells import format_cell_wkt, get_cell_centre
from streetrisk.store import schema
from streetrisk.store.queries import fits as fit_queries
from streetrisk.store.queries import panoramas as panorama_queries

_ROWS_PER_INSERT = 50_000


def store_fit(context, area, rate_by_cell, *, calibrated=True):
    """Store a fit of a new `area`, in which all cells belong to one site."""
    bounds = compute_search_bounds(get_cell_centres(np.array(list(rate_by_cell)))).to_envelope()
    fit = dict(zip(schema.BOUNDS_COLUMNS, bounds, strict=True)) | {
        "fitted_at": datetime.now(UTC),
        "years": 5,
        "calibrated": calibrated,
        "counted": f"pedestrian crashes in {area}",
        "model": "synthetic",
        "basis": "streets crashes",
        "summary": {},
    }

    def iter_batches():
        yield "sites", [make_site_row(area, 1, (0, 0, 1, 1))]
        for items in batched(rate_by_cell.items(), _ROWS_PER_INSERT, strict=False):
            yield "cells", [_make_cell_row(area, cell, rate) for cell, rate in items]

    with context.database.write() as connection:
        connection.execute(schema.areas.insert(), {"name": area})
        fit_queries.replace_fit(connection, area, fit, iter_batches())


def store_imagery_cell(context, cell, rate):
    lat, lon = get_cell_centre(cell)
    values = {
        "lat": lat,
        "lon": lon,
        "expected_per_year": rate,
        "low": rate / 2,
        "high": rate * 2,
        "spots": 1,
        "calibrated": False,
        "model": "synthetic imagery",
        "wkt": format_cell_wkt(cell),
    }
    with context.database.write() as connection:
        panorama_queries.replace_cell(connection, cell, values)


def make_site_row(area, site, bounds):
    """Return a row of `sites` whose line runs from the south-west corner of `bounds` to the north-east corner."""
    west, south, east, north = bounds
    return _make_estimate_row(area, 1.0) | {
        **dict(zip(schema.BOUNDS_COLUMNS, bounds, strict=True)),
        "site": site,
        "lon": (west + east) / 2,
        "lat": (south + north) / 2,
        "wkt": f"MULTILINESTRING(({west} {south}, {east} {north}))",
        "name": "Main Street",
        "kind": "stretch",
        "road_class": "primary",
        "street_ids": "1",
        "length_m": 100,
        "high_injury": False,
    }


def _make_cell_row(area, cell, rate):
    lat, lon = get_cell_centre(cell)
    columns = {"h3": cell, "lon": lon, "lat": lat, "wkt": format_cell_wkt(cell), "site": 1, "answers": True}
    return _make_estimate_row(area, rate) | columns


def _make_estimate_row(area, rate):
    return {
        "area": area,
        "expected_per_year": rate,
        "interval_low": rate / 2,
        "interval_high": rate * 2,
        "predicted_per_year": 0.1,
        "variance": 1,
        "percentile": 50,
        "factors": "",
    }
