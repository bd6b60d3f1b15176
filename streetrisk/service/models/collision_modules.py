"""The shipped collision module, and those of areas. Each belongs to the detector whose embeddings it takes."""

import hashlib
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, Field

from streetrisk.errors import NotFoundError
from streetrisk.inference.dino.config import CollisionConfig
from streetrisk.inference.panorama.card import SHIPPED_MODULE_DIRECTORY, CollisionModuleCard, DetectorCard
from streetrisk.service.context import Context
from streetrisk.service.models.storage import open_shipped_model

if TYPE_CHECKING:
    from streetrisk.inference.dino.pcpm import CollisionModule
    from streetrisk.inference.panorama.detector import Detector

_MODULES_PREFIX = "collision_modules"
_DIGEST_LENGTH = 12


class AreaModule(BaseModel):
    """The record of an area's collision module."""

    area: str
    version: str = Field(description="The value of `collisions.model` in the results of this module.")
    config: CollisionConfig
    trained_at: datetime
    measured: dict[str, Any] = Field(description="The cross-validation results of its training report.")


class ShippedModule(NamedTuple):
    card: CollisionModuleCard
    module: CollisionModule


def find_shipped_card(detector_card: DetectorCard) -> CollisionModuleCard | None:
    """Return the shipped module's card if the module belongs to the detector."""
    card = open_shipped_model(CollisionModuleCard, SHIPPED_MODULE_DIRECTORY).card
    return card if card.detector_digest == detector_card.digest else None


def load_shipped_module(context: Context, detector: Detector) -> ShippedModule | None:
    def load_module() -> ShippedModule:
        card, weights = CollisionModuleCard.read_directory(SHIPPED_MODULE_DIRECTORY)
        card.verify_weights(weights)
        return ShippedModule(card, _build_module(detector, card.config, weights))

    card = find_shipped_card(detector.card)
    return context.model_cache.get_or_load("shipped_collision_module", card.version, load_module) if card else None


def list_area_modules(context: Context, detector_card: DetectorCard) -> list[AreaModule]:
    """Return the records of the detector's modules, newest first."""
    areas = context.files.list_names(_MODULES_PREFIX)
    records = filter(None, (find_area_module(context, detector_card, area) for area in areas))
    return sorted(records, key=lambda record: record.trained_at, reverse=True)


def find_area_module(context: Context, detector_card: DetectorCard, area: str) -> AreaModule | None:
    try:
        return AreaModule.model_validate_json(context.files.read(_get_record_key(detector_card, area)))
    except NotFoundError:
        return None


def load_active_modules(context: Context, detector: Detector) -> dict[str, CollisionModule]:
    """Return the detector's modules by version, in order of precedence: newest first, and its built-in one last."""
    modules = {}
    for record in list_area_modules(context, detector.card):
        modules[record.version] = context.model_cache.get_or_load(
            f"collision_module/{record.area}", record.version, partial(_load_module, context, detector, record)
        )
    if builtin_module := detector.model.collision_module:
        modules[detector.card.version] = builtin_module
    return modules


def save_module(
    context: Context, detector_card: DetectorCard, area: str, module: CollisionModule, measured: dict[str, Any]
) -> AreaModule:
    """Store and activate `module`. The caller must hold the database's write lock.

    The previous module's weights are not deleted, since a worker may be about to load them.
    """
    import safetensors.torch

    weights = safetensors.torch.save({name: tensor.cpu() for name, tensor in module.state_dict().items()})
    digest = hashlib.sha256(weights + repr(module.config).encode()).hexdigest()[:_DIGEST_LENGTH]
    record = AreaModule(
        area=area,
        version=f"{format_module_name(area)}@{digest}",
        config=module.config,
        trained_at=datetime.now(UTC),
        measured=measured,
    )
    context.files.write(_get_weights_key(record), weights)
    context.files.write(_get_record_key(detector_card, area), record.model_dump_json(indent=2).encode())
    return record


def deactivate_module(context: Context, detector_card: DetectorCard, area: str) -> None:
    context.files.delete(_get_record_key(detector_card, area))


def delete_area_modules(context: Context, area: str) -> None:
    context.files.delete(f"{_MODULES_PREFIX}/{area}")


def format_module_name(area: str) -> str:
    """Return the part of a module's version that precedes the `@`."""
    return f"pcpm-{area}"


def _get_record_key(detector_card: DetectorCard, area: str) -> str:
    return f"{_MODULES_PREFIX}/{area}/{detector_card.digest}.json"


def _get_weights_key(record: AreaModule) -> str:
    digest = record.version.rpartition("@")[2]
    return f"{_MODULES_PREFIX}/{record.area}/{digest}.safetensors"


def _load_module(context: Context, detector: Detector, record: AreaModule) -> CollisionModule:
    return _build_module(detector, record.config, context.files.read(_get_weights_key(record)))


def _build_module(detector: Detector, config: CollisionConfig, weights: bytes) -> CollisionModule:
    import safetensors.torch

    from streetrisk.inference.dino.pcpm import CollisionModule
    from streetrisk.inference.panorama.scene_embeddings import SCENE_VISUAL_CHANNELS

    visual_channels = SCENE_VISUAL_CHANNELS if config.scene_views else detector.model.backbone.visual_channels
    module = CollisionModule(config, detector.card.config.width, visual_channels)
    module.load_state_dict(safetensors.torch.load(weights))
    return module.requires_grad_(False).eval()
