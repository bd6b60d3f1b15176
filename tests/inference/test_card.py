from dataclasses import replace

import pytest

from streetrisk.errors import InvalidInputError, UnavailableError
from streetrisk.inference.card import WEIGHTS_FILE
from streetrisk.inference.panorama.card import SHIPPED_DETECTOR_DIRECTORY, DetectorCard

WEIGHTS = b"weights"


@pytest.fixture(scope="module")
def shipped_model():
    return DetectorCard.read_directory(SHIPPED_DETECTOR_DIRECTORY)


@pytest.fixture
def card(shipped_model):
    shipped_card, _ = shipped_model
    return shipped_card.attach_digest(WEIGHTS)


def test_shipped_detector_matches_its_stored_digest(shipped_model):
    card, weights = shipped_model
    assert card.compute_digest(weights) == card.digest


def test_shipped_detector_is_small_and_has_test_metrics_for_every_reported_class(shipped_model):
    card, weights = shipped_model
    assert len(weights) < 15e6
    assert len(card.thresholds) >= 8
    assert card.thresholds.keys() <= card.measured["test"]["classes"].keys()


def test_digest_ignores_descriptive_fields(card):
    replace(card, name="renamed", description="", measured={}).verify_weights(WEIGHTS)


@pytest.mark.parametrize(
    ("changes", "weights"),
    [({}, b"corrupt"), ({"thresholds": {"trees": 0.1}}, WEIGHTS), ({"framing": "strip"}, WEIGHTS)],
)
def test_changed_weights_or_settings_fail_verification(card, changes, weights):
    with pytest.raises(UnavailableError, match="don't match its card") as error_info:
        replace(card, **changes).verify_weights(weights)
    assert error_info.value.code == "model_digest_mismatch"


def test_card_and_weights_round_trip_through_a_directory(card, tmp_path):
    card.write_directory(tmp_path / "model", WEIGHTS)
    assert DetectorCard.read_directory(tmp_path / "model") == (card, WEIGHTS)


def test_directory_without_weights_is_rejected(card, tmp_path):
    card.write_directory(tmp_path, WEIGHTS)
    (tmp_path / WEIGHTS_FILE).unlink()
    with pytest.raises(InvalidInputError, match=WEIGHTS_FILE):
        DetectorCard.read_directory(tmp_path)
