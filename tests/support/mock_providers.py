"""Local mock servers of Panoramax and Mapillary, with the response formats that their documentation describes."""

import json
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from streetrisk.settings import Settings
from tests.support import synthetic_city
from tests.support.images import make_gpano_xmp, make_image_bytes

TOKEN = "MLY|1234|not-a-real-token"
_DISTINCT_FILE_COUNT = 7


@cache
def make_panorama_bytes(seed):
    return make_image_bytes((1024, 512), xmp=make_gpano_xmp(ProjectionType="equirectangular"), seed=seed)


@dataclass
class MockImage:
    """An image of a mock catalogue, at `xy_m` from the synthetic city's origin. Its id must be numeric."""

    id: str
    xy_m: tuple
    age_days: int = 100
    is_360: bool = True
    content: bytes | None = None
    file_url: str | None = None

    def __post_init__(self):
        self.lon, self.lat = synthetic_city.to_lon_lat(self.xy_m).tolist()
        self.captured_at = datetime.now(UTC).replace(microsecond=0) - timedelta(days=self.age_days)


@dataclass
class MockCatalogue:
    provider_name: str
    images: list = field(default_factory=list)
    intercept: Callable = lambda request_number, path: None
    """Called for each request. A truthy result, `(status, headers, body)`, replaces the normal response."""
    page_size: int = 2
    url: str = ""
    requests: list = field(default_factory=list)
    """`(path, Authorization header)` of each request."""
    download_counts: Counter = field(default_factory=Counter)

    def build_settings(self, base_settings, **overrides):
        """Return `base_settings` with this server as the imagery provider."""
        provider_settings = {
            "imagery_provider": self.provider_name,
            "imagery_url": self.url,
            "imagery_token": TOKEN,
            "imagery_requests_per_s": 10_000,
            "imagery_retry_wait_s": 0.001,
        }
        return Settings(**dict(base_settings) | provider_settings | overrides)

    def list_searches(self):
        """Return the path of each search request, without those for later pages."""
        return [path for path, _ in self.requests if "bbox=" in path and "page=" not in path]

    def handle_request(self, target, authorisation):
        self.requests.append((target, authorisation))
        if response := self.intercept(len(self.requests), target):
            return response
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        resource_name = url.path.rpartition("/")[2]
        if url.path.startswith("/files/"):
            self.download_counts[resource_name] += 1
            image = next(image for image in self.images if image.id == resource_name)
            return 200, {}, image.content or make_panorama_bytes(int(image.id) % _DISTINCT_FILE_COUNT)
        if self.provider_name == "panoramax":
            # Like a real instance, and unlike the federated catalogue, it has no filter on the field of view.
            return (400, {}, {}) if "filter" in query else (200, {}, self._build_stac_page(query))
        if authorisation != f"OAuth {TOKEN}":
            return 400, {}, {"error": {"code": 190, "message": f"Invalid token {authorisation}"}}
        if resource_name == "images":
            images = self._filter_by_bbox(query)[: int(query["limit"])]
            return 200, {}, {"data": [_build_mapillary_item(image) for image in images]}
        return 200, {}, {"id": resource_name, "thumb_original_url": f"{self.url}/files/{resource_name}"}

    def _filter_by_bbox(self, query):
        """Ignore the date and 360° filters, because a client must not rely on them."""
        west, south, east, north = map(float, query["bbox"].split(","))
        return [image for image in self.images if west <= image.lon <= east and south <= image.lat <= north]

    def _build_stac_page(self, query):
        images = self._filter_by_bbox(query)
        page_index = int(query.get("page", 0))
        start = page_index * self.page_size
        stop = start + self.page_size
        next_link = {"rel": "next", "href": f"{self.url}/search?{urlencode(query | {'page': page_index + 1})}"}
        return {
            "type": "FeatureCollection",
            "features": [self._build_stac_item(image) for image in images[start:stop]],
            "links": [next_link] if len(images) > stop else [],
        }

    def _build_stac_item(self, image):
        return {
            "id": image.id,
            "geometry": {"type": "Point", "coordinates": [image.lon, image.lat]},
            "properties": {
                "datetime": image.captured_at.isoformat(),
                "license": "etalab-2.0",
                "view:azimuth": 90,
                "geovisio:producer": "survey-van",
                "pers:interior_orientation": {"field_of_view": 360 if image.is_360 else 70},
            },
            "assets": {
                "thumb": {"href": f"{self.url}/thumbnails/{image.id}", "roles": ["thumbnail"]},
                "hd": {"href": image.file_url or f"{self.url}/files/{image.id}", "roles": ["data"]},
            },
            "links": [{"rel": "self", "href": f"{self.url}/items/{image.id}"}],
        }


def _build_mapillary_item(image):
    return {
        "id": image.id,
        "captured_at": int(image.captured_at.timestamp() * 1000),
        "is_pano": image.is_360,
        "creator": {"username": "survey-van", "id": "1"},
        "geometry": {"type": "Point", "coordinates": [image.lon, image.lat]},
        "compass_angle": 90,
    }


@contextmanager
def serve_catalogue(catalogue):
    """Serve `catalogue` on a free loopback port, and set its `url`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = catalogue.handle_request(self.path, self.headers["Authorization"])
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        server.handle_error = lambda *_: None  # A killed client resets its connection.
        catalogue.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            yield catalogue
        finally:
            server.shutdown()


def inject_transient_errors(request_number, path):
    """Answer about a quarter of the requests with a rate limit, a server error, or an empty or truncated body."""
    responses = {
        3: (429, {"Retry-After": 0}, b""),
        7: (503, {}, b"<html>Service Unavailable</html>"),
        11: (200, {}, b""),
        15: (200, {"Content-Length": 100_000}, b"{"),
    }
    return responses.get(request_number % 17)
