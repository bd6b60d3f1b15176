"""A grid city whose crash rates depend on a hidden variable, the kiosk count, that only panorama embeddings show."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

from streetrisk.geo.cells import latlon_to_cell
from streetrisk.service.models.detectors import get_active_card
from streetrisk.store.queries import panoramas as panorama_queries
from tests.support import synthetic_city

GRID_SIZE = 20
YEAR_COUNT = 5
NODE_XY_M = np.mgrid[:GRID_SIZE, :GRID_SIZE].reshape(2, -1).T * synthetic_city.BLOCK_LENGTH_M
KIOSK_COUNTS = np.random.default_rng(1).integers(0, 4, GRID_SIZE**2)
TRUE_RATES_PER_YEAR = 0.1 * np.exp(0.8 * KIOSK_COUNTS)
PANORAMA_OFFSET_M = 3


def make_crash_table(*, shuffled=False):
    """Draw crashes at the grid's nodes. If `shuffled`, they are independent of the kiosk counts."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(TRUE_RATES_PER_YEAR * YEAR_COUNT)
    if shuffled:
        counts = rng.permutation(counts)
    lon, lat = synthetic_city.to_lon_lat(np.repeat(NODE_XY_M, counts, axis=0)).T
    years = rng.integers(2015, 2015 + YEAR_COUNT, len(lon))
    return pd.DataFrame({"year": years, "lon": lon, "lat": lat, "mode": "pedestrian", "severity": "injury"})


def store_panoramas(context, count=None, *, make_embeddings=None, coverage_deg=360):
    """Store a panorama at each of the first `count` nodes, in area `default`: only its position should matter."""
    make_embeddings = make_embeddings or _make_embeddings
    rng = np.random.default_rng(2)
    common_columns = {
        "area": "default",
        "model": get_active_card(context).version,
        "method": "inventory",
        "count_model": "inventory",
        "calibrated": False,
        "expected_per_year": 0.1,
        "low": 0,
        "high": 1,
        "width": 1024,
        "height": 512,
        "coverage_deg": coverage_deg,
        "detections": [],
        "counts": {"crosswalk": 0},
        "created_at": datetime.now(UTC),
    }
    positions = synthetic_city.to_lon_lat(NODE_XY_M[:count] + PANORAMA_OFFSET_M).tolist()
    with context.database.write() as connection:
        for index, (lon, lat) in enumerate(positions):
            row = common_columns | {"id": f"{index:04x}", "lon": lon, "lat": lat, "h3": latlon_to_cell(lat, lon)}
            embeddings = panorama_queries.serialise_embeddings(make_embeddings(KIOSK_COUNTS[index], rng))
            panorama_queries.replace_panorama(connection, row, embeddings)


def _make_embeddings(kiosk_count, rng):
    signal = kiosk_count * (np.arange(32) < 4)
    queries = rng.normal(size=(8, 32)) + signal
    visual = rng.normal(size=32) + signal
    return {"queries": queries.astype(np.float16), "visual": visual.astype(np.float32)}
