from datetime import datetime
from types import SimpleNamespace

from streetrisk.providers.base import ImageRecord, find_nearby_images


def test_search_is_split_at_the_antimeridian():
    record = ImageRecord("1", lat=-16.8, lon=-179.9999)
    searched_bounds = []

    def search_images(bounds, since):
        searched_bounds.append(bounds)
        return [record] if bounds.west <= record.lon <= bounds.east else []

    provider = SimpleNamespace(search_images=search_images)
    assert find_nearby_images(provider, -16.8, 179.9999, 100, datetime(2020, 1, 1)) == [record]
    western, eastern = sorted(searched_bounds)
    assert eastern.east == 180
    assert western.west == -180 < western.east
