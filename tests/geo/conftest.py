import numpy as np
import pytest
from h3.api import basic_int as h3


@pytest.fixture(scope="session")
def sample_positions():
    """A function that returns `count` random (lat, lon) pairs, plus a pentagon and both sides of the antimeridian."""

    def sample(count):
        generator = np.random.default_rng(0)
        latitudes = generator.uniform(-84, 84, count).tolist()
        longitudes = generator.uniform(-180, 180, count).tolist()
        pentagon = h3.cell_to_latlng(h3.get_pentagons(10)[0])
        return [*zip(latitudes, longitudes, strict=True), pentagon, (-16.8, 179.9999), (-16.8, -179.9999)]

    return sample
