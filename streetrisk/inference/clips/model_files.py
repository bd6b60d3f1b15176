"""Serialisation of a clip model as a card and safetensors weights."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from streetrisk.errors import InvalidInputError
from streetrisk.inference.clips.card import ClipCard
from streetrisk.inference.clips.detection.cadp import CadpDetector, ResNetBackbone, build_cadp_detector
from streetrisk.inference.clips.detection.detr import DetrDetector
from streetrisk.inference.clips.detection.road_users import RoadUserDetector
from streetrisk.inference.clips.forecasting.dsa_lstm import DsaLstm
from streetrisk.inference.clips.forecasting.motion import MotionForecaster
from streetrisk.inference.clips.scorer import ClipScorer

# Tensor keys are a stored format. Where a module attribute has another name, this maps the prefix of its state dict
# key to the stored prefix. The first match applies.
_STORED_KEY_PREFIXES = {
    "detector.backbone.resnet.": "detector.backbone.trunk.",
    "detector.backbone.projection.": "detector.backbone.narrow.",
    "forecaster.ensemble.std": "forecaster.judges.spread",
    "forecaster.ensemble.": "forecaster.judges.",
}


def save_model(directory: Path, card: ClipCard, detector: nn.Module | None, forecaster: nn.Module | None) -> ClipCard:
    """Write the model to `directory`, and return `card` with its digest.

    `detector` is None for DETR, whose weights are downloaded.
    """
    tensors: dict[str, Tensor] = {}
    for prefix, module in (("detector.", detector), ("forecaster.", forecaster)):
        if module is not None:
            for key, tensor in module.state_dict().items():
                tensors[_to_stored_key(prefix + key)] = tensor.contiguous().cpu()
    weights = safetensors.torch.save(tensors)
    card = card.attach_digest(weights)
    card.write_directory(directory, weights)
    return card


def deserialise_scorer(card: ClipCard, weights: bytes, device: torch.device) -> ClipScorer:
    return ClipScorer(card, deserialise_detector(card, weights, device), deserialise_forecaster(card, weights))


def deserialise_detector(card: ClipCard, weights: bytes, device: torch.device) -> RoadUserDetector:
    """Verify `weights` against the digest of `card`, and build the detector on `device`."""
    card.verify_weights(weights)
    if card.road_users.variant == "detr":
        return DetrDetector(device)
    model = build_cadp_detector(card.road_users, ResNetBackbone(card.road_users.backbone))
    _load_state_dict(model, weights, "detector.")
    return CadpDetector(model, device)


def deserialise_forecaster(card: ClipCard, weights: bytes) -> MotionForecaster | DsaLstm:
    if card.forecaster is None:
        raise InvalidInputError(
            f"The clip model {card.name} is only a detector. "
            "Train a forecaster first, with this model as `road_users` of `streetrisk train forecaster`.",
            code="missing_forecaster",
            parameters=["road_users"],
        )
    forecaster = MotionForecaster() if card.forecaster.cues == "motion" else DsaLstm(card.forecaster)
    _load_state_dict(forecaster, weights, "forecaster.")
    return forecaster.eval()


def _to_stored_key(key: str) -> str:
    for prefix, stored_prefix in _STORED_KEY_PREFIXES.items():
        if key.startswith(prefix):
            return stored_prefix + key.removeprefix(prefix)
    return key


def _load_state_dict(module: nn.Module, weights: bytes, prefix: str) -> None:
    """Load the tensors whose stored keys start with `prefix`. A missing or unexpected key is an error."""
    module_keys = {_to_stored_key(prefix + key): key for key in module.state_dict()}
    module.load_state_dict(
        {
            module_keys.get(stored_key, stored_key): tensor
            for stored_key, tensor in safetensors.torch.load(weights).items()
            if stored_key.startswith(prefix)
        }
    )
