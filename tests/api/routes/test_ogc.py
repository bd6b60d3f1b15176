from collections import Counter

import pytest
import shapely

from streetrisk.service.layers.definitions import LAYERS
from tests.support.synthetic_city import CRASH_TABLE, import_and_fit, to_lon_lat

embedded_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


def fetch_all_features(client, layer_name, query=""):
    features = []
    url = f"/ogc/collections/{layer_name}/items?limit=97&{query}"
    while url:
        page = client.get(url).json()
        features += page["features"]
        url = next((link["href"] for link in page["links"] if link["rel"] == "next"), None)
    return features


def test_paging_bbox_and_filters_select_exactly_the_matching_features(client, post_job):
    fit = import_and_fit(post_job, area="our.town")
    bbox = to_lon_lat([[250, 380], [700, 450]]).ravel().tolist()
    box = shapely.box(*bbox)
    for layer_name in ("cells", "sites", "corridors", "crashes"):
        url = f"/ogc/collections/{layer_name}"
        features = fetch_all_features(client, layer_name)
        assert len({feature["id"] for feature in features}) == len(features) == fit.get(layer_name, len(CRASH_TABLE))
        assert client.get(f"{url}/items").json()["numberMatched"] == len(features)
        item = client.get(f"{url}/items/{features[7]['id']}").json()
        assert item["properties"] == features[7]["properties"]
        assert {"geometry", *item["properties"]} == set(client.get(f"{url}/schema").json()["properties"])
        expected = [feature for feature in features if shapely.geometry.shape(feature["geometry"]).intersects(box)]
        assert fetch_all_features(client, layer_name, "bbox=" + ",".join(map(str, bbox))) == expected != []

    recent_crashes = fetch_all_features(client, "crashes", "mode=pedestrian&datetime=2018-06-01T00:00:00Z/..")
    assert len(recent_crashes) == len(CRASH_TABLE.query("mode == 'pedestrian' and year >= 2018"))
    high_injury_sites = fetch_all_features(client, "sites", "high_injury=TRUE&area=our.town")
    assert {site["properties"]["high_injury"] for site in high_injury_sites} == {True}
    cells = fetch_all_features(client, "cells", "calibrated=true&bbox=20,-5,-170,5")
    assert len(cells) == fit["cells"]
    assert fetch_all_features(client, "cells", "bbox=170,-5,20,5") == []
    assert fetch_all_features(client, "sites", "name=' OR 1=1") == []

    assert client.get("/v1/areas/our.town/search?q=ROW+5+column").json()[0]["name"].count("Row 5") == 1
    top_cell = max(cells, key=lambda cell: cell["properties"]["observed"])["id"]
    crashes = fetch_all_features(client, "crashes", f"h3={top_cell}&mode=pedestrian")
    count_by_year = Counter(crash["properties"]["date"] for crash in crashes)
    assert client.get(f"/v1/areas/our.town/cells/{top_cell}/crashes").json() == count_by_year


@embedded_only
def test_invalid_query_returns_400(client):
    queries = [
        "limit=0",
        "limit=x",
        "bbox=1,2,3",
        "bbox=0,5,1,4",
        "bbox=0,nan,1,4",
        "datetime=May",
        "colour=red",
        "site=1.5",
        "site=99999999999",
        "name=%00",
        "after=1",
    ]
    statuses = {query: client.get(f"/ogc/collections/sites/items?{query}").status_code for query in queries}
    assert statuses == dict.fromkeys(queries, 400)


@embedded_only
def test_bbox_in_metres_is_rejected_with_advice_to_reproject(client):
    response = client.get("/ogc/collections/sites/items?bbox=2776000,8437000,2777000,8438000")
    assert response.status_code == 400
    problem = response.json()
    assert (problem["code"], problem["parameters"]) == ("invalid_bbox", ["bbox"])
    assert "Reproject" in problem["detail"]


def test_empty_store_has_five_empty_collections(client):
    links = {link["rel"]: link["href"] for link in client.get("/ogc").json()["links"]}
    assert [collection["id"] for collection in client.get(links["data"]).json()["collections"]] == list(LAYERS)
    for layer_name in LAYERS:
        assert fetch_all_features(client, layer_name, "datetime=2020-01-01T00:00:00Z") == []
        assert client.get(f"/ogc/collections/{layer_name}/items/nothing").status_code == 404
