"""Who may call which route. These are allow-lists, so a new route is restricted until it is listed here."""

import ipaddress
import re

from starlette.types import Scope

from streetrisk.service.layers.definitions import LAYERS, Layer

AGGREGATES_ONLY = "streetrisk.aggregates_only"
"""The scope entry that is true if the caller may see no individual crash, image or clip."""
HEALTH_CHECK_PATHS = ("/healthz", "/readyz")
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

_AGGREGATE_LAYERS = "|".join(name for name, layer in LAYERS.items() if layer.is_aggregate)
_AGGREGATE_PATHS = (
    r"/v1/risk",
    r"/v1/cells/\w+",
    rf"/tiles/(style|{_AGGREGATE_LAYERS})\.json",
    rf"/(tiles|ogc/collections)/({_AGGREGATE_LAYERS})(/.*)?",
    r"/ogc(/|/conformance|/collections)?",
    r"/openapi\.json",
)
_AGGREGATE_PATH_PATTERN = re.compile("|".join(_AGGREGATE_PATHS))
_READ_ONLY_POST_PATTERN = re.compile(r"/v1/(risk|session|areas/[^/]+/countermeasure)")


def get_route_path(scope: Scope) -> str:
    """Return the request's path without the prefix of a reverse proxy."""
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_aggregate_request(scope: Scope) -> bool:
    """Return whether the request reads only aggregates, which any origin may do. `public_layers` waives its key."""
    return scope["method"] in SAFE_METHODS and bool(_AGGREGATE_PATH_PATTERN.fullmatch(get_route_path(scope)))


def is_read_only_request(scope: Scope) -> bool:
    """Return whether the request stores nothing, so that a read key is sufficient."""
    if scope["method"] == "POST":
        return bool(_READ_ONLY_POST_PATTERN.fullmatch(get_route_path(scope)))
    return scope["method"] in SAFE_METHODS


def list_visible_layers(scope: Scope) -> list[Layer]:
    return [layer for layer in LAYERS.values() if layer.is_aggregate or not scope.get(AGGREGATES_ONLY)]
