from dataclasses import replace

import pytest
import safetensors.torch
import torch

from streetrisk.errors import UnavailableError
from streetrisk.inference.clips.card import SHIPPED_SCORER_DIRECTORY, ClipCard, RoadUserConfig
from streetrisk.inference.clips.detection.cadp import ResNetBackbone, build_cadp_detector
from streetrisk.inference.clips.model_files import (
    deserialise_detector,
    deserialise_forecaster,
    deserialise_scorer,
    save_model,
)

CPU = torch.device("cpu")
SHIPPED_CARD, SHIPPED_WEIGHTS = ClipCard.read_directory(SHIPPED_SCORER_DIRECTORY)


def test_motion_forecaster_is_saved_with_the_stored_tensor_keys(tmp_path):
    forecaster = deserialise_forecaster(SHIPPED_CARD, SHIPPED_WEIGHTS)
    save_model(tmp_path, SHIPPED_CARD, None, forecaster)
    _, weights = ClipCard.read_directory(tmp_path)
    tensors = safetensors.torch.load(weights)
    assert "forecaster.judges.spread" in tensors
    torch.testing.assert_close(tensors, safetensors.torch.load(SHIPPED_WEIGHTS), rtol=0, atol=0)


@pytest.mark.parametrize(("variant", "expected_modules"), [("cm", {"trunk", "narrow"}), ("ssd", {"trunk", "extra"})])
def test_detector_round_trips_with_the_stored_tensor_keys(tmp_path, variant, expected_modules):
    config = RoadUserConfig(variant, "resnet18", short_side_px=128, features=16)
    model = build_cadp_detector(config, ResNetBackbone(config.backbone))
    save_model(tmp_path, ClipCard("name", "", "", config), model, None)
    card, weights = ClipCard.read_directory(tmp_path)
    backbone_keys = [key for key in safetensors.torch.load(weights) if key.startswith("detector.backbone.")]
    assert {key.split(".")[2] for key in backbone_keys} == expected_modules
    loaded_model = deserialise_detector(card, weights, CPU).model
    torch.testing.assert_close(loaded_model.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_edited_card_is_rejected():
    with pytest.raises(UnavailableError) as error:
        deserialise_scorer(replace(SHIPPED_CARD, threshold=0.4), SHIPPED_WEIGHTS, CPU)
    assert error.value.code == "model_digest_mismatch"
