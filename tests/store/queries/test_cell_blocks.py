import h3
import numpy as np

from streetrisk.geo.cells import RESOLUTION
from streetrisk.store.queries.cell_blocks import BLOCK_RESOLUTION, MAX_BLOCK_HEIGHT_DEG


def test_no_block_exceeds_the_height_that_its_query_assumes():
    for lat, lon in np.random.default_rng(0).uniform((-89, -180), (89, 180), (100, 2)).tolist():
        cells = h3.cell_to_children(h3.latlng_to_cell(lat, lon, BLOCK_RESOLUTION), RESOLUTION)
        assert np.ptp([h3.cell_to_latlng(cell)[0] for cell in cells]) < MAX_BLOCK_HEIGHT_DEG / 1.5
