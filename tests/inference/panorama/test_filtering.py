import pytest

from streetrisk.inference.panorama.filtering import drop_implausible, relabel_illegible_signs
from tests.support.detections import PANORAMA, make_detections


@pytest.mark.parametrize(
    ("label", "box", "expected_count"),
    [
        pytest.param("parked_vehicles", [1000, 1250, 1600, 1350], 0, id="ego vehicle roof"),
        pytest.param("parked_vehicles", [0, 1000, 2000, 1350], 0, id="ego vehicle from a low mount"),
        pytest.param("parked_vehicles", [2200, 1020, 3000, 1350], 1, id="car in the next lane"),
        pytest.param("trees", [1000, 1150, 1300, 1340], 0, id="reflection in the roof"),
        pytest.param("crosswalk", [1000, 500, 1300, 700], 0, id="striped awning"),
        pytest.param("crosswalk", [1000, 1000, 1500, 1100], 1, id="crosswalk"),
        pytest.param("traffic_light", [1000, 500, 1030, 580], 1, id="traffic light"),
    ],
)
def test_only_implausible_detections_are_dropped(label, box, expected_count):
    assert len(drop_implausible(make_detections((label, 0.9, box)), PANORAMA)) == expected_count


def test_illegible_stop_sign_becomes_a_generic_traffic_sign():
    detections = make_detections(("stop_sign", 0.9, [0, 850, 8, 858]), ("stop_sign", 0.9, [100, 800, 130, 830]))
    assert relabel_illegible_signs(detections, PANORAMA).labels.tolist() == ["traffic_sign", "stop_sign"]
