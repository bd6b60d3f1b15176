"""Searches of the configured imagery provider around the synthetic city's origin."""

from datetime import datetime, timedelta

from streetrisk.providers.base import find_nearby_images
from streetrisk.providers.registry import open_provider
from tests.support import synthetic_city

ORIGIN_LON, ORIGIN_LAT = synthetic_city.ORIGIN.tolist()
MIN_CAPTURE_TIME = datetime.now() - timedelta(days=1000)


def search_origin(settings, radius_m=30):
    with open_provider(settings) as provider:
        return find_nearby_images(provider, ORIGIN_LAT, ORIGIN_LON, radius_m, MIN_CAPTURE_TIME)


def download_nearest(settings):
    with open_provider(settings) as provider:
        records = find_nearby_images(provider, ORIGIN_LAT, ORIGIN_LON, 30, MIN_CAPTURE_TIME)
        return provider.download_image(records[0])
