"""Listing, importing, activating and loading the panorama detectors."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field

from streetrisk.errors import InvalidInputError, NotFoundError
from streetrisk.inference import load_stride_checkpoint
from streetrisk.inference.panorama.card import SHIPPED_DETECTOR_DIRECTORY, CollisionModuleCard, DetectorCard
from streetrisk.service.context import Context
from streetrisk.service.models import storage as model_storage
from streetrisk.service.models.collision_modules import AreaModule, find_shipped_card, list_area_modules
from streetrisk.service.models.storage import ModelFiles

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector

_MODELS_PREFIX = "models"
_ACTIVE_NAME_KEY = f"{_MODELS_PREFIX}/.active"
_SHIPPED_NAME = SHIPPED_DETECTOR_DIRECTORY.name
_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_CACHE_SLOT = "detector"


class ModelInfo(BaseModel):
    name: str
    version: str = Field(description="The value of `model` in the results of this detector.")
    active: bool
    description: str
    classes: list[str]
    has_collision_module: bool
    shipped_module: CollisionModuleCard | None = Field(
        description="The card of the collision module that answers wherever no area's module does."
    )
    area_modules: list[AreaModule] = Field(description="The collision modules that areas trained for this detector.")
    terms: str = Field(description="The licence terms of the weights.")
    data: list[dict[str, str]] = Field(description="The data sets and pretrained models that it was built from.")
    measured: dict[str, Any] = Field(description="The evaluation results on its card.")


def list_models(context: Context) -> list[ModelInfo]:
    active_name = _get_active_name(context)
    return [_describe_model(context, name, is_active=name == active_name) for name in _list_model_names(context)]


def get_active_card(context: Context) -> DetectorCard:
    return _open_active_model(context).card


def activate_model(context: Context, name: str) -> ModelInfo:
    """Make a detector the active one. Workers switch at their next job, and stored results are unchanged."""
    model_names = _list_model_names(context)
    if name not in model_names:
        raise NotFoundError(
            f"There is no model named {name!r}. Available models: {', '.join(model_names)}.", code="unknown_model"
        )
    context.files.write(_ACTIVE_NAME_KEY, name.encode())
    return _describe_model(context, name, is_active=True)


def import_model(context: Context, path: Path, name: str | None = None) -> ModelInfo:
    """Store and activate a STRIDE checkpoint, or the output directory of `train detector`."""
    from streetrisk.inference.panorama.model_files import build_stride_card, deserialise_model, serialise_model

    if path.is_dir():
        card, weights = DetectorCard.read_directory(path)
        deserialise_model(card, weights)  # Rejects a model that workers could not load.
        card = replace(card, name=validate_model_name(name or card.name))
    else:
        name = validate_model_name(name or "stride")
        model = load_stride_checkpoint(path)
        card, weights = serialise_model(model, build_stride_card(model, name))
    model_storage.save_model(context, _get_model_prefix(card.name), card, weights)
    return activate_model(context, card.name)


def validate_model_name(name: str) -> str:
    if not _NAME_PATTERN.fullmatch(name) or name == _SHIPPED_NAME:
        raise InvalidInputError(
            f"Invalid model name {name!r}. Set `name` to at most 64 lowercase letters, digits, dots, hyphens or "
            f"underscores. The name {_SHIPPED_NAME} is reserved for the shipped model.",
            code="invalid_model_name",
            parameters=["name"],
        )
    return name


def load_active_detector(context: Context) -> Detector:
    """Return the active detector. The context caches it until another one is activated."""
    from streetrisk.inference.panorama.detector import Detector
    from streetrisk.inference.panorama.model_files import deserialise_model
    from streetrisk.inference.runtime import select_device

    def build_detector(card: DetectorCard, weights: bytes) -> Detector:
        return Detector(deserialise_model(card, weights), card, select_device(context.settings.device))

    return model_storage.load_model(context, _CACHE_SLOT, partial(_open_active_model, context), build_detector)


def _get_model_prefix(name: str) -> str:
    return f"{_MODELS_PREFIX}/{name}"


def _get_active_name(context: Context) -> str:
    if context.files.exists(_ACTIVE_NAME_KEY):
        return context.files.read(_ACTIVE_NAME_KEY).decode()
    return _SHIPPED_NAME


def _list_model_names(context: Context) -> list[str]:
    stored_names = [
        name
        for name in context.files.list_names(_MODELS_PREFIX)
        if _NAME_PATTERN.fullmatch(name) and model_storage.has_stored_model(context, _get_model_prefix(name))
    ]
    return [_SHIPPED_NAME, *stored_names]


def _open_model(context: Context, name: str) -> ModelFiles[DetectorCard]:
    if name == _SHIPPED_NAME:
        return model_storage.open_shipped_model(DetectorCard, SHIPPED_DETECTOR_DIRECTORY)
    return model_storage.open_stored_model(context, DetectorCard, _get_model_prefix(name))


def _open_active_model(context: Context) -> ModelFiles[DetectorCard]:
    return _open_model(context, _get_active_name(context))


def _describe_model(context: Context, name: str, *, is_active: bool) -> ModelInfo:
    card = _open_model(context, name).card
    area_modules = list_area_modules(context, card)
    shipped_module = find_shipped_card(card)
    return ModelInfo(
        name=card.name,
        version=card.version,
        active=is_active,
        description=card.description,
        classes=list(card.thresholds),
        has_collision_module=bool(card.config.collisions or shipped_module or area_modules),
        shipped_module=shipped_module,
        area_modules=area_modules,
        terms=card.terms,
        data=card.data,
        measured=card.measured,
    )
