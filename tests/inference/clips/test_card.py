from dataclasses import dataclass, replace

import pytest

from streetrisk.inference.clips.card import SHIPPED_SCORER_DIRECTORY, ClipCard, ForecasterConfig, RoadUserConfig
from streetrisk.inference.clips.forecasting.motion import MOTION_CONFIG

WEIGHTS = b"weights"
DETECTOR_CARD = ClipCard("name", "", "", RoadUserConfig())
APPEARANCE_CARD = replace(
    DETECTOR_CARD,
    road_users=RoadUserConfig("acm", "resnet18", short_side_px=216, contexts=8, step_px=1, features=128),
    forecaster=ForecasterConfig(frame_features=128, object_features=64),
    threshold=0.7312,
)
MOTION_CARD = replace(DETECTOR_CARD, road_users=RoadUserConfig("detr"), forecaster=MOTION_CONFIG)


@pytest.mark.parametrize(
    ("card", "expected_digest"),
    [(DETECTOR_CARD, "63b641e50728"), (APPEARANCE_CARD, "108a3190e455"), (MOTION_CARD, "db7440652d97")],
    ids=["detector", "appearance", "motion"],
)
def test_digest_matches_the_stored_format(card, expected_digest):
    """Users' saved models hold digests of this format. Never update the literals."""
    assert card.compute_digest(WEIGHTS) == expected_digest
    assert ClipCard.from_json(card.to_json()).compute_digest(WEIGHTS) == expected_digest


def test_digest_is_independent_of_class_names():
    @dataclass(frozen=True)
    class RenamedConfig(RoadUserConfig):
        pass

    renamed_card = replace(DETECTOR_CARD, road_users=RenamedConfig())
    assert renamed_card.compute_digest(WEIGHTS) == DETECTOR_CARD.compute_digest(WEIGHTS)


@pytest.mark.parametrize("section", ["road_users", "forecaster"])
def test_digest_covers_every_configuration_field(section):
    config = getattr(APPEARANCE_CARD, section)
    for name, value in vars(config).items():
        changed_card = replace(APPEARANCE_CARD, **{section: replace(config, **{name: value * 2})})
        assert changed_card.compute_digest(WEIGHTS) != APPEARANCE_CARD.compute_digest(WEIGHTS), name


def test_shipped_model_matches_its_digest():
    card, weights = ClipCard.read_directory(SHIPPED_SCORER_DIRECTORY)
    assert card.digest == card.compute_digest(weights) == "3c1fb5f4bcf9"
