import numpy as np
import pytest
import shapely
from h3.api import basic_int as h3

from streetrisk.errors import InvalidInputError
from streetrisk.geo.bounds import is_in_bounds
from streetrisk.geo.cells import latlon_to_cell
from streetrisk.geo.tiles.geometry import GeometryArray
from streetrisk.geo.tiles.grid import EXTENT, Tile, project_to_mercator
from tests.support.tiles import get_tile_at


@pytest.mark.parametrize("zoom", [0, 2, 3, 5, 8, 11, 12, 15, 18, 24])
def test_cell_centre_bounds_contain_all_visible_cells(sample_positions, zoom):
    for lat, lon in sample_positions(15):
        tile = get_tile_at(lat, lon, zoom)
        nearby_cells = np.array(h3.grid_disk(h3.latlng_to_cell(lat, lon, tile.resolution), 6))
        visible = tile.to_tile_coordinates(project_to_mercator(GeometryArray.from_cells(nearby_cells)))
        assert len(visible.feature_indices) > 0
        for cell in nearby_cells[visible.feature_indices].tolist():
            # Descendants two resolutions down extend almost as far as any.
            descendants = h3.cell_to_children(cell, min(tile.resolution + 2, 10))
            # Cell blocks store centres in single precision.
            centres = np.array([h3.cell_to_latlng(descendant)[::-1] for descendant in descendants], np.float32)
            assert is_in_bounds(tile.get_cell_centre_bounds(), centres).all()


@pytest.mark.parametrize("zoom", [16, 21])
def test_cells_cover_the_tiles_on_both_sides_of_the_antimeridian(zoom):
    nearby_cells = np.array(h3.grid_disk(latlon_to_cell(-16.8, 180), 12))
    geometries = project_to_mercator(GeometryArray.from_cells(nearby_cells))
    for lon in (179.9999, -179.9999):
        polygons = get_tile_at(-16.8, lon, zoom).to_tile_coordinates(geometries).to_shapely()
        assert shapely.is_ccw(shapely.get_exterior_ring(polygons)).all()  # clockwise on screen, where y points down
        assert shapely.union_all(polygons).covers(shapely.box(0, 0, EXTENT, EXTENT))


@pytest.mark.parametrize("address", [(-1, 0, 0), (25, 0, 0), (2, 4, 0), (2, 0, -1)])
def test_out_of_range_tile_is_rejected(address):
    with pytest.raises(InvalidInputError, match="no tile"):
        Tile(*address)
