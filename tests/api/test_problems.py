"""The `code` and `parameters` of problem documents."""

import pytest

pytestmark = pytest.mark.parametrize("settings", ["embedded"], indirect=True)

CASES = [
    ("GET", "/v1/jobs?limits=1", {}, 422, "unknown_parameter", ["limits"]),
    ("GET", "/v1/jobs?limit=0&status=none", {}, 422, "invalid_request", ["status", "limit"]),
    ("GET", "/v1/jobs/abc", {}, 404, "not_found", []),
    ("PUT", "/v1/jobs", {}, 405, "unknown_route", []),
    ("GET", "/v1/jobs", {"headers": {"host": "other.example"}}, 403, "host_not_allowed", []),
    ("POST", "/v1/areas/town/streets", {}, 422, "invalid_request", ["file"]),
    ("POST", "/v1/areas/town/fit", {"json": {"yaers": "2020"}}, 422, "invalid_request", ["yaers"]),
    ("POST", "/v1/areas/.town/streets", {"files": {"file": b"streets"}}, 422, "invalid_area_name", ["area"]),
    ("POST", "/v1/areas/town/countermeasure", {"content": bytes(2**20 + 1)}, 413, "too_large", []),
]


def test_problem_documents_have_a_code_and_parameters(client):
    for method, path, request_options, *expected in CASES:
        response = client.request(method, path, **request_options)
        problem = response.json()
        assert response.headers["content-type"] == "application/problem+json"
        assert [response.status_code, problem["code"], problem["parameters"]] == expected, path
