import json
import math

from streetrisk.service.layers.features import Feature, FeaturePage


def test_page_is_strict_json_even_with_a_non_finite_property():
    geometry = {"type": "Point", "coordinates": [1.5, 2.5]}
    feature = Feature("town.1", json.dumps(geometry), {"name": 'Rue de l\'"Été"', "rate": math.nan, "high": math.inf})
    assert json.loads(FeaturePage([feature], None, 1).to_json(links=[])) == {
        "type": "FeatureCollection",
        "numberReturned": 1,
        "numberMatched": 1,
        "links": [],
        "features": [
            {
                "type": "Feature",
                "id": "town.1",
                "geometry": geometry,
                "properties": {"name": 'Rue de l\'"Été"', "rate": None, "high": None},
            }
        ],
    }
