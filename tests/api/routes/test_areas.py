import io

import geopandas as gpd
import pandas as pd
import pytest
import sqlalchemy as sa

from streetrisk.geo.cells import format_cell_wkt, latlon_to_cell
from streetrisk.store.queries import panoramas as panorama_queries
from tests.support.synthetic_city import BLOCK_LENGTH_M, CRASH_TABLE, import_and_fit, to_lon_lat
from tests.support.tiles import fetch_tile_cells

PEDESTRIAN_CRASH_COUNT = int((CRASH_TABLE["mode"] == "pedestrian").sum())
# The position of the hotspot, "Row 5 & Column 5".
LON, LAT = to_lon_lat([5 * BLOCK_LENGTH_M, 5 * BLOCK_LENGTH_M]).tolist()


def get_hotspot_estimate(client):
    return client.get("/v1/risk", params={"lat": LAT, "lon": LON}).json()


def test_fit_is_served_as_points_tiles_lists_exports_and_a_report(client, post_job):
    fit = import_and_fit(post_job)
    assert (fit["observed"], fit["years"], fit["calibrated"]) == (PEDESTRIAN_CRASH_COUNT, 5, True)
    estimate = get_hotspot_estimate(client)
    assert (estimate["area"], estimate["basis"], estimate["percentile"]) == ("town", ["streets", "crashes"], 100)
    assert estimate["interval"][0] < estimate["expected_per_year"] < estimate["interval"][1]
    assert (estimate["site"]["name"], estimate["site"]["street_ids"]) == ("Row 5 & Column 5", ["s5", "s17"])
    assert estimate["factors"][0]["ratio"] > 1
    tile_cell = fetch_tile_cells(client, LAT, LON)[estimate["h3"]]
    assert tile_cell["expected_per_year"] == pytest.approx(estimate["expected_per_year"])
    assert tile_cell["counted"] == "pedestrian crashes"

    first_page = client.get("/v1/areas/town/sites?limit=3&kind=intersection").json()
    second_page = client.get(first_page["next"]).json()
    assert [site["site"] for site in first_page["sites"] + second_page["sites"]] == [1, 2, 3, 4, 5, 6]
    assert client.get("/v1/areas/town/corridors?high_injury=true").json()["corridors"][0]["name"].startswith("Row 5")
    assert client.get("/v1/areas/town/search?q=COLUMN 5").json()[0]["name"] == "Row 5 & Column 5"

    for layer in ("cells", "sites", "corridors"):
        response = client.get(f"/v1/areas/town/export?layer={layer}&format=parquet")
        exported = gpd.read_parquet(io.BytesIO(response.content))
        assert exported["expected_per_year"].sum() == pytest.approx(fit["expected_per_year"])
        assert exported["observed"].sum() == PEDESTRIAN_CRASH_COUNT
        assert exported.is_valid.all()
        if layer != "cells":
            assert list(exported.to_crs(32636).length) == pytest.approx(list(exported["length_m"]), rel=0.005)

    assert client.get("/v1/areas/town/backtest").json()["test"] == "2018-2019"
    assert post_job("/v1/areas/town/backtest", json={"fit": "2015-2016", "test": "2019"}).json()["fit"] == "2015-2016"
    assert "Row 5 &amp; Column 5" in client.get("/v1/areas/town/report").text
    savings = client.post("/v1/areas/town/countermeasure", json={"sites": [1, 1], "cmf": 0.5, "cost": 100}).json()
    assert savings["saved_per_year"] == pytest.approx(estimate["site"]["expected_per_year"] / 2)


def test_precedence_is_calibrated_fit_then_newest_fit_then_imagery(client, context, post_job):
    cell = latlon_to_cell(LAT, LON)
    imagery_cell = {
        "lat": LAT,
        "lon": LON,
        "expected_per_year": 0.1,
        "low": 0,
        "high": 1,
        "spots": 1,
        "calibrated": False,
        "model": "m",
        "wkt": format_cell_wkt(cell),
    }
    with context.database.write() as connection:
        panorama_queries.replace_cell(connection, cell, imagery_cell)
    import_and_fit(post_job, "old", CRASH_TABLE)
    import_and_fit(post_job, "new", CRASH_TABLE[CRASH_TABLE["year"] < 2018])
    import_and_fit(post_job, "prior", None)
    for expected_area in ("new", "old", "prior", None):
        estimate = get_hotspot_estimate(client)
        (batch_estimate,) = client.post("/v1/risk", json=[{"lat": LAT, "lon": LON}]).json()["results"]
        tile_cell = fetch_tile_cells(client, LAT, LON)[estimate["h3"]]
        assert (estimate["area"], batch_estimate["basis"], tile_cell["cells"]) == (expected_area, estimate["basis"], 1)
        assert batch_estimate["expected_per_year"] == pytest.approx(estimate["expected_per_year"])
        assert tile_cell["expected_per_year"] == pytest.approx(estimate["expected_per_year"])
        assert client.delete(f"/v1/areas/{expected_area}").status_code == (204 if expected_area else 404)
    with context.database.read() as connection:
        for table in ("cells", "sites", "corridors", "crash_files", "street_files"):
            assert connection.scalar(sa.text(f"SELECT count(*) FROM {table}")) == 0


def test_batch_estimates_keep_the_input_order_and_are_null_without_evidence(client, post_job):
    import_and_fit(post_job)
    estimate = get_hotspot_estimate(client)
    points = [{"id": "sea", "lat": 1, "lon": 1}, {"id": 7, "lat": LAT, "lon": LON}, {"lat": 1, "lon": 1}]
    results = client.post("/v1/risk", json={"points": points}).json()["results"]
    assert [(result.get("id"), result["area"]) for result in results] == [("sea", None), (7, "town"), (None, None)]
    assert (results[0]["expected_per_year"], results[0]["basis"]) == (None, [])
    assert results[1]["interval"] == estimate["interval"]

    csv_response = client.post("/v1/risk", files={"file": f"ID;Lat;Lon\n=a;;\nb;{LAT};{LON}\n"})
    table = pd.read_csv(io.StringIO(csv_response.text))
    rows = table[["id", "problem", "area"]].fillna("").to_numpy().tolist()
    assert rows == [["'=a", "no position", ""], ["b", "", "town"]]
    assert table["observed"][1] == estimate["observed"]

    assert "points[1]['lat']" in client.post("/v1/risk", json=[points[0], {"lat": 95, "lon": 0}]).json()["detail"]
    assert client.post("/v1/risk", json=[]).json() == {"results": []}
    assert client.post("/v1/risk", content="lat,lon\n").text.startswith('"lat","lon","h3"')
    assert client.post("/v1/risk", content="").status_code == 422


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_unsupported_query_parameter_is_rejected(client):
    expected_details = {
        "/v1/areas/town/sites?high-injury=true": "Valid parameters: corridor, high_injury, kind, limit, offset, order.",
        "/v1/areas/town/export?layers=sites": "Unknown query parameter 'layers'. Valid parameters: format, layer.",
        "/v1/areas/town/report?area=other": "Valid parameters: none.",
        "/v1/risk?lat=1&lon=2&area=town": "Valid parameters: lat, lon.",
        "/v1/clips?area=town": "Valid parameters: after, limit.",
        "/v1/areas/town/export?format=shp": "'csv', 'zip' or 'pmtiles'",
        "/v1/areas/town/backtest?fit=2015": "as a POST",
    }
    for path, expected_detail in expected_details.items():
        response = client.get(path)
        assert response.status_code == 422, path
        assert expected_detail in response.json()["detail"]


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_openapi_documents_the_fields_of_every_area_result(client):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    for method, path, field in [
        ("get", "/v1/areas/{area}/backtest", "methods"),
        ("post", "/v1/areas/{area}/backtest", "methods"),
        ("post", "/v1/areas/{area}/countermeasure", "saved_interval"),
        ("post", "/v1/areas/{area}/fit", "high_injury_network"),
        ("post", "/v1/crashes/preview", "columns"),
    ]:
        reference = document["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
        properties = schemas[reference.rpartition("/")[2]]["properties"]
        assert field in properties
        assert not [name for name, schema in properties.items() if schema.get("additionalProperties") is True]
