"""A synthetic city on a square grid, with crashes sampled from known rates."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from streetrisk.geo.crashes.coverage import CrashCoverage, Period
from streetrisk.geo.crashes.records import CrashSet, select_records
from streetrisk.geo.crashes.rules import SEVERITIES
from streetrisk.geo.streets.network import build_network
from streetrisk.geo.streets.reader import extract_streets

ORIGIN = np.array([30.0, 0.5])
METRES_PER_DEGREE = np.array([111_315.3, 110_574.4])
BLOCK_LENGTH_M = 140


def to_lon_lat(xy_m):
    """Convert metres east and north of `ORIGIN` to degrees."""
    return ORIGIN + np.asarray(xy_m, float) / METRES_PER_DEGREE


def make_lines(*paths_m, **columns):
    geometries = [shapely.LineString(to_lon_lat(path)) for path in paths_m]
    return gpd.GeoDataFrame(columns, geometry=geometries, crs=4326)


def make_grid(size=12):
    """Return `size` east-west streets ("Row n") and `size` north-south streets. Every fourth row is a main road."""
    offsets_m = np.arange(size) * BLOCK_LENGTH_M
    rows = [[(x, y) for x in offsets_m] for y in offsets_m]
    columns = [[(x, y) for y in offsets_m] for x in offsets_m]
    row_classes = ["primary" if index % 4 == 1 else "residential" for index in range(size)]
    return make_lines(
        *rows,
        *columns,
        id=[f"s{index}" for index in range(2 * size)],
        name=[f"{prefix} {index}" for prefix in ("Row", "Column") for index in range(size)],
        highway=row_classes + ["residential"] * size,
    )


def make_network(features, points_of_interest=None):
    return build_network(extract_streets(features, points_of_interest=points_of_interest))


def make_crash_table(size=12, years=range(2015, 2020), seed=0, scale=1.0):
    """Sample crashes at the intersections of `make_grid(size)`.

    The pedestrian rate per year is 0.1, or 0.8 on main roads, and 6.4 at the hotspot "Row 5 & Column 5". `scale`
    multiplies all rates.
    """
    generator = np.random.default_rng(seed)
    x, y = np.mgrid[:size, :size].reshape(2, -1)
    intersections_m = np.column_stack([x, y]) * BLOCK_LENGTH_M
    rates = scale * np.where(y % 4 == 1, 0.8, 0.1) * np.where((x == 5) & (y == 5), 8, 1)
    tables = []
    for year in years:
        for mode, rate_factor in (("pedestrian", 1), ("other", 4)):
            xy_m = np.repeat(intersections_m, generator.poisson(rates * rate_factor), axis=0)
            lon, lat = to_lon_lat(xy_m + generator.normal(0, 3, xy_m.shape)).T
            severities = generator.choice(["fatal", "serious", "injury"], len(xy_m), p=[0.05, 0.2, 0.75])
            tables.append(pd.DataFrame({"year": year, "lon": lon, "lat": lat, "mode": mode, "severity": severities}))
    return pd.concat(tables, ignore_index=True).round(6)


def make_crash_set(table, name="crashes.csv", **coverage_fields):
    """Convert a table like that of `make_crash_table`. `coverage_fields` are `subset` and `fraction`."""
    crashes = table[["lon", "lat"]].assign(
        date=pd.to_datetime(table["year"].astype(str), format="%Y").astype("datetime64[s]"),
        pedestrian=table["mode"] == "pedestrian",
        severity=pd.Categorical(table["severity"], SEVERITIES, ordered=True),
        key=table.get("key", 0),
    )
    period = Period.parse(f"{table['year'].min()}-{table['year'].max()}")
    return CrashSet(name, crashes.reset_index(drop=True), "year", CrashCoverage(period, **coverage_fields))


def make_crash_records(table, **coverage_fields):
    return select_records([make_crash_set(table, **coverage_fields)])


CRASH_TABLE = make_crash_table()


def import_and_fit(post_job, area="town", table=CRASH_TABLE):
    """Import the grid and the crashes of `table`, if any, through the API. Return the JSON of the fit's response."""
    assert post_job(f"/v1/areas/{area}/streets", make_grid().to_json(drop_id=True)).is_success
    if table is not None:
        assert post_job(f"/v1/areas/{area}/crashes", table.to_csv(index=False)).is_success
    return post_job(f"/v1/areas/{area}/fit").json()
