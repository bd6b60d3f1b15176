"""Host, origin and access key checks."""

import re

import pytest

from streetrisk.api.app import ROUTERS
from streetrisk.api.security import key_cache
from streetrisk.service.admin import access_keys
from tests.support import synthetic_city
from tests.support.tiles import get_tile_at

pytestmark = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("127.0.0.1", 200),
        ("[::1]:8000", 200),
        ("[::1]", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
    ],
)
def test_only_loopback_hosts_are_accepted_without_a_key(client, host, status):
    assert client.get("/v1/jobs", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    ("origin", "status"), [("http://localhost", 404), ("http://localhost:3000", 403), ("null", 403)]
)
def test_another_origin_cannot_write(client, origin, status):
    assert client.delete("/v1/panoramas/abc", headers={"origin": origin}).status_code == status


@pytest.fixture
def read_key(context):
    return access_keys.create_key(context, "map", "read").key


@pytest.fixture
def write_key(context):
    return access_keys.create_key(context, "batch", "write").key


def make_bearer_headers(key):
    return {"Authorization": f"Bearer {key}"}


def list_routes(layer="crashes"):
    """Return the `(method, path)` of all routes, with `layer` or 1 for each path parameter."""
    routes = {(method, route.path) for router in ROUTERS for route in router.routes for method in route.methods}
    assert len(routes) > 40
    routes |= {("GET", "/docs"), ("GET", "/openapi.json")}
    return sorted((method, re.sub(r"{\w+}", "1", path.replace("{layer}", layer))) for method, path in routes)


def find_allowed_routes(client, routes, rejection_status, **request_options):
    return {
        f"{method} {path}"
        for method, path in routes
        if client.request(method, path, **request_options).status_code != rejection_status
    }


@pytest.mark.parametrize("sharing_options", [{"is_shared": True}, {"public_url": "https://maps.example"}])
@pytest.mark.parametrize("headers", [{}, make_bearer_headers("srk_00000000_wrong"), {"accept": "text/html"}])
def test_shared_service_allows_only_health_checks_without_a_key(make_client, sharing_options, headers):
    client = make_client(**sharing_options)
    assert find_allowed_routes(client, list_routes() + list_routes("cells"), 401, headers=headers) == {
        "GET /healthz",
        "GET /readyz",
    }


def test_read_key_cannot_write(client, read_key):
    unsafe_routes = [route for route in list_routes() if route[0] != "GET"]
    read_only_posts = {"POST /v1/risk", "POST /v1/session", "POST /v1/areas/1/countermeasure"}
    assert find_allowed_routes(client, unsafe_routes, 403, headers=make_bearer_headers(read_key)) == read_only_posts
    assert client.get("/v1/jobs", headers={"X-API-Key": read_key}).status_code == 200


def test_public_layers_expose_only_aggregates(make_client):
    client = make_client(is_shared=True, public_layers=True)
    public_paths = {"/healthz", "/readyz", "/openapi.json", "/v1/risk", "/v1/cells/1", "/tiles/style.json"}
    public_paths |= {"/ogc", "/ogc/", "/ogc/conformance", "/ogc/collections"}
    for layer in ("crashes", "panoramas"):
        assert find_allowed_routes(client, list_routes(layer), 401) == {f"GET {path}" for path in public_paths}
    assert client.get("/tiles/sites/14/0/0.png").status_code == 200
    assert client.get("/ogc/collections/cells/items").status_code == 200
    aggregates = ["cells", "sites", "corridors"]
    assert [collection["id"] for collection in client.get("/ogc/collections").json()["collections"]] == aggregates
    assert list(client.get("/tiles/style.json").json()["sources"]) == aggregates


def test_read_key_in_a_url_is_propagated_to_links_and_not_logged(client, context, post_job, caplog):
    synthetic_city.import_and_fit(post_job)
    key = access_keys.create_key(context, "map", "read").key
    caplog.set_level("INFO", "streetrisk")
    tile = get_tile_at(*synthetic_city.ORIGIN[::-1], 12)
    (url_template,) = client.get(f"/tiles/cells.json?area=town&key={key}").json()["tiles"]
    assert client.get(url_template.format(z=tile.z, x=tile.x, y=tile.y)).status_code == 200
    page = client.get(f"/ogc/collections/sites/items?key={key}&limit=1").json()
    next_url = next(link["href"] for link in page["links"] if link["rel"] == "next")
    assert client.get(next_url).json()["features"][0]["id"] == "town.2"
    log_fields = [record.fields for record in caplog.records if record.name == "streetrisk.requests"]
    assert len(log_fields) == 4
    assert key not in str(log_fields)


def test_write_key_in_a_url_is_rejected(client, write_key):
    assert client.get(f"/v1/jobs?key={write_key}").status_code == 403
    assert client.get(f"/key/{write_key}/v1/jobs").status_code == 403
    assert client.delete("/v1/areas/none", headers=make_bearer_headers(write_key)).status_code == 404


def test_revoking_the_last_key_does_not_open_the_service(client, context, run_cli, settings, monkeypatch):
    monkeypatch.setattr(key_cache, "CACHE_TTL_S", 0)
    key = run_cli(settings, "keys", "create", "batch", "--role", "write")[1].strip()
    assert client.get("/v1/jobs", headers=make_bearer_headers(key)).status_code == 200
    assert key[-40:].encode() not in b"".join(path.read_bytes() for path in context.data_dir.glob("*.db*"))
    assert run_cli(settings, "keys", "revoke", "batch")[0] == 0
    assert (
        client.get("/v1/jobs", headers=make_bearer_headers(key)).status_code
        == client.get("/v1/jobs").status_code
        == 401
    )
    assert '"revoked_at": "2' in run_cli(settings, "keys", "list", "--json")[1]


def test_session_cookie_is_unusable_from_another_origin(make_client, write_key):
    client = make_client("https://maps.example", public_url="https://maps.example")
    cookie = client.post("/v1/session", headers={"X-API-Key": write_key}).headers["set-cookie"]
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(cookie.split("; "))
    for origin, status in (
        ("https://maps.example", 404),
        ("https://maps.example:8443", 403),
        ("https://x.example", 403),
    ):
        assert client.delete("/v1/areas/none", headers={"origin": origin}).status_code == status
        assert "access-control-allow-credentials" not in client.get("/v1/jobs", headers={"origin": origin}).headers


def test_links_use_the_public_url(make_client, read_key):
    client = make_client("https://maps.example", public_url="https://maps.example/risk/")
    client.headers.update(make_bearer_headers(read_key))
    assert client.get("/tiles/cells.json").json()["tiles"] == ["https://maps.example/risk/tiles/cells/{z}/{x}/{y}.mvt"]
    assert "/risk/openapi.json" in client.get("/docs").text
    assert "/v1/panoramas" in client.get("/openapi.json").json()["paths"]
