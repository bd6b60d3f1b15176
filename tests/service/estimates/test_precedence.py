"""Points, batches, features and tiles give each cell the estimate of the same source."""

import pytest
from h3.api import basic_int as h3

from streetrisk.geo.cells import format_cell, get_cell_centre, latlon_to_cell
from streetrisk.service.estimates.point import get_point_estimate
from streetrisk.store.queries import fits as fit_queries
from tests.support.synthetic_estimates import store_fit, store_imagery_cell
from tests.support.tiles import fetch_tile_cells

# Each source covers some of the cells with its own rate, so a rate identifies its source.
IMAGERY_RATE = 0.125
CALIBRATED_RATE = 0.25
UNCALIBRATED_RATE = 0.5
# One cell for each subset of the three sources: bit 0 is imagery, bit 1 the calibrated fit, and bit 2 the other fit.
CELLS = h3.grid_disk(latlon_to_cell(45.7482, 4.84372), 2)[:8]
COMPARED_FIELDS = ("expected_per_year", "interval_low", "interval_high", "calibrated", "counted")


def select_cells(bit):
    return [cell for index, cell in enumerate(CELLS) if index >> bit & 1]


def summarise_estimate(estimate):
    """Return the fields that every interface has, or None for a cell with no estimate."""
    if estimate is None or estimate["expected_per_year"] is None:
        return None
    if "interval" in estimate:
        estimate = estimate | dict(zip(("interval_low", "interval_high"), estimate["interval"], strict=True))
    return {name: estimate[name] for name in COMPARED_FIELDS}


def fetch_estimates_by_interface(client, context):
    points = [dict(zip(("lat", "lon"), get_cell_centre(cell), strict=True)) for cell in CELLS]
    features = client.get("/ogc/collections/cells/items").json()["features"]
    feature_by_id = {feature["id"]: feature["properties"] for feature in features}
    assert len(feature_by_id) == len(features)

    def fetch_from_tiles(zoom):
        return [fetch_tile_cells(client, *get_cell_centre(cell), zoom).get(format_cell(cell)) for cell in CELLS]

    return {
        "point": [client.get("/v1/risk", params=point).json() for point in points],
        "command line": [get_point_estimate(context, **point).model_dump() for point in points],
        "batch": client.post("/v1/risk", json=points).json()["results"],
        "feature": [feature_by_id.get(format_cell(cell)) for cell in CELLS],
        "large tile": fetch_from_tiles(12),
        "small tile": fetch_from_tiles(15),
    }


def assert_all_interfaces_give(client, context, expected_rates):
    summaries = {
        interface: [summarise_estimate(estimate) for estimate in estimates]
        for interface, estimates in fetch_estimates_by_interface(client, context).items()
    }
    assert [summary and summary["expected_per_year"] for summary in summaries["point"]] == expected_rates
    assert summaries == dict.fromkeys(summaries, summaries["point"])


@pytest.mark.parametrize("is_imagery_newest", [False, True])
def test_calibrated_fit_precedes_other_fits_and_any_fit_precedes_imagery(client, context, is_imagery_newest):
    def store_imagery():
        for cell in select_cells(0):
            store_imagery_cell(context, cell, IMAGERY_RATE)

    def store_fits():
        store_fit(context, "calibrated", dict.fromkeys(select_cells(1), CALIBRATED_RATE))
        store_fit(context, "uncalibrated", dict.fromkeys(select_cells(2), UNCALIBRATED_RATE), calibrated=False)

    def delete_fit(area):
        with context.database.write() as connection:
            fit_queries.delete_fit(connection, area)

    for store in (store_fits, store_imagery) if is_imagery_newest else (store_imagery, store_fits):
        store()
    without_fit = [None, IMAGERY_RATE]
    calibrated = [CALIBRATED_RATE] * 2
    uncalibrated = [UNCALIBRATED_RATE] * 2
    assert_all_interfaces_give(client, context, without_fit + calibrated + uncalibrated + calibrated)
    delete_fit("calibrated")
    assert_all_interfaces_give(client, context, without_fit * 2 + uncalibrated * 2)
    delete_fit("uncalibrated")
    assert_all_interfaces_give(client, context, without_fit * 4)
