"""Bounding-box queries select the same rows on both databases, and use each database's index."""

import pytest
import sqlalchemy as sa
from h3.api import basic_int as h3

from streetrisk.geo.bounds import Bounds
from streetrisk.geo.cells import get_cell_centre, latlon_to_cell
from streetrisk.store import schema
from streetrisk.store.queries.layers import LayerFilter, build_feature_query
from streetrisk.store.queries.spatial import build_point_filter
from tests.support.synthetic_estimates import make_site_row, store_fit, store_imagery_cell

TABLES_BY_LAYER = {
    "cells": ("cells", "imagery_cells"),
    "sites": ("sites",),
    "corridors": ("corridors",),
    "crashes": ("crashes",),
    "panoramas": ("panoramas",),
}


def contains_point(bounds, lon, lat):
    is_in_longitudes = any(part.west <= lon <= part.east for part in bounds.split_at_antimeridian())
    return is_in_longitudes and bounds.south <= lat <= bounds.north


def explain_query(connection, query):
    """Return the plan of the statement exactly as it is sent, with its bound parameters."""
    prefix = "EXPLAIN QUERY PLAN " if connection.dialect.name == "sqlite" else "EXPLAIN "
    statements = []

    def record_statement(_connection, _cursor, statement, parameters, *_):
        statements.append((statement, parameters))

    sa.event.listen(connection, "before_cursor_execute", record_statement)
    connection.execute(query).all()
    sa.event.remove(connection, "before_cursor_execute", record_statement)
    ((statement, parameters),) = statements
    return "\n".join(row[-1] for row in connection.exec_driver_sql(prefix + statement, parameters))


def get_index_name(context, table_name):
    return f"ix_{table_name}_place" if context.database.is_embedded else f"ix_{table_name}_geom"


def test_cells_are_selected_by_their_centre_also_across_the_antimeridian(context):
    cells = h3.grid_disk(latlon_to_cell(-16.8, 180), 5)
    store_fit(context, "island", dict.fromkeys(cells[:-5], 0.5))
    for cell in cells[-10:]:
        store_imagery_cell(context, cell, 1.0)
    lat, lon = get_cell_centre(cells[0])
    all_bounds = [
        Bounds(179.997, -16.803, -179.998, -16.794),
        Bounds(179.997, -17, 180, -16),
        Bounds(-180, -17, -179.998, -16),
        Bounds(-180, -90, 180, 90),
        Bounds(lon, lat, lon, lat),
    ]
    with context.database.read() as connection:
        for bounds in all_bounds:
            expected = [cell for cell in cells if contains_point(bounds, *reversed(get_cell_centre(cell)))]
            rows = connection.execute(build_feature_query("cells", LayerFilter(bounds), {}))
            assert sorted(row.h3 for row in rows) == sorted(expected) != []


@pytest.mark.parametrize(
    ("bounds", "overlapping_sites", "sites_with_centre_inside"),
    [
        (Bounds(10.5, 50.5, 10.5, 50.5), {2}, {2}),
        (Bounds(11, 51, 12, 52), {2, 3}, set()),
        # Closer to both sites than the 32-bit floats of a GiST index can resolve.
        (Bounds(11 + 1e-9, 50, 12 - 1e-9, 53), set(), set()),
        (Bounds(179, 50, 10.6, 53), {2}, {2}),
    ],
    ids=["point", "touching", "between", "antimeridian"],
)
def test_site_filters_include_their_edges_and_nothing_beyond(
    context, bounds, overlapping_sites, sites_with_centre_inside
):
    store_fit(context, "town", {latlon_to_cell(50, 10): 0.5})
    rows = [make_site_row("town", 2, (10, 50, 11, 51)), make_site_row("town", 3, (12, 52, 13, 53))]
    with context.database.write() as connection:
        connection.execute(schema.sites.insert(), rows)
        features = connection.execute(build_feature_query("sites", LayerFilter(bounds), {}))
        assert {row.site for row in features} == overlapping_sites
        query = sa.select(schema.sites.c.site).where(build_point_filter(schema.sites, bounds))
        assert set(connection.scalars(query)) == sites_with_centre_inside


def test_query_plans_use_the_spatial_index_of_each_table(context):
    with context.database.read() as connection:
        if not context.database.is_embedded:
            # The tables are empty, so a sequential scan would always be cheapest.
            connection.execute(sa.text("SET LOCAL enable_seqscan = off"))
        for bounds in (Bounds(10, 50, 10.01, 50.01), Bounds(179.99, 50, -179.99, 50.01)):
            for layer_name, table_names in TABLES_BY_LAYER.items():
                plan = explain_query(connection, build_feature_query(layer_name, LayerFilter(bounds), {}))
                for table_name in table_names:
                    assert get_index_name(context, table_name) in plan
            query = schema.panoramas.select().where(build_point_filter(schema.panoramas, bounds))
            assert get_index_name(context, "panoramas") in explain_query(connection, query)


def test_planner_chooses_the_spatial_index_for_a_small_box_with_a_filter_on_the_fit(context):
    store_fit(context, "town", dict.fromkeys(h3.grid_disk(latlon_to_cell(50, 10), 25), 0.5))
    query = build_feature_query("cells", LayerFilter(Bounds(10, 50, 10.002, 50.002)), {"calibrated": True})
    with context.database.transaction() as connection:
        if not context.database.is_embedded:
            connection.execute(sa.text("ANALYZE cells"))
        assert get_index_name(context, "cells") in explain_query(connection, query)
