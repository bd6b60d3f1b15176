import math

import numpy as np
import pytest
import shapely
from h3.api import basic_int as h3

from streetrisk.errors import InvalidInputError
from streetrisk.geo import cells


@pytest.mark.parametrize(
    ("lat", "lon", "parameter"), [(95, 0, "lat"), (0, 181, "lon"), (math.nan, 0, "lat"), (0, math.inf, "lon")]
)
def test_out_of_range_position_is_rejected(lat, lon, parameter):
    with pytest.raises(InvalidInputError, match="lies between") as error:
        cells.latlon_to_cell(lat, lon)
    assert (error.value.code, error.value.parameters) == ("invalid_position", (parameter,))


@pytest.mark.parametrize(
    "text", ["", "zz", "8a1126d338dfff", "fffffffffffffff", "891126d338fffff", "8a1126d338dffff\n"]
)
def test_invalid_cell_index_is_rejected(text):
    with pytest.raises(InvalidInputError):
        cells.parse_cell(text)


def test_prefix_arithmetic_matches_h3_parents(sample_positions):
    for lat, lon in sample_positions(100):
        cell = cells.latlon_to_cell(lat, lon)
        for resolution in range(11):
            prefix = cell >> cells.count_descendant_bits(resolution)
            assert cells.prefixes_to_cells(np.array([prefix]), resolution) == [h3.cell_to_parent(cell, resolution)]


def test_cell_boundary_does_not_wrap_at_the_antimeridian():
    polygon = shapely.from_wkt(cells.format_cell_wkt(cells.latlon_to_cell(-16.8, 180)))
    west, _, east, _ = polygon.bounds
    assert polygon.is_valid
    assert east - west < 0.01
