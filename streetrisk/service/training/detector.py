"""Use cases that train and evaluate panorama detectors."""

import hashlib
import importlib
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from streetrisk.errors import InvalidInputError
from streetrisk.inference.dino.config import DEFORMABLE_DETR, DinoConfig
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.dino.stride_checkpoint import read_checkpoint
from streetrisk.inference.panorama.card import DetectorCard
from streetrisk.inference.panorama.model_files import build_stride_card, deserialise_model, serialise_model
from streetrisk.inference.runtime import select_device
from streetrisk.progress import ProgressCallback
from streetrisk.service.context import Context
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.training.detector.compact import COMPACT_MODEL_CONFIG, CompactTrainingConfig
from streetrisk.training.detector.datasets import LABEL_SETS, LABELS, Split, read_label_sets
from streetrisk.training.detector.recipe import SplitSummary, evaluate_split, summarise_metrics, train_compact_detector
from streetrisk.training.stride.dataset import Fold, get_fold_path, get_other_fold_number, read_fold
from streetrisk.training.stride.recipe import initialise_model, train_stride_detector
from streetrisk.training.stride.task import StrideTrainingConfig

Preset = Literal["compact", "paper", "deformable-detr"]
_ARCHITECTURE_SETTINGS = (
    "width", "heads", "points", "feedforward", "encoder_layers", "decoder_layers", "queries", "strip_rows",
)  # fmt: skip
_ZERO_ALLOWED_SETTINGS = ("seed", "encoder_layers", "decay_after", "backbone_rate")
# A run resumes when one of these changes. A change to any other setting starts a new run.
_RESUMABLE_SETTINGS = ("steps", "epochs", "checkpointing")


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    dataset_path: Path
    """The directory of the label sets, a directory in STRIDE's layout, or a COCO file."""
    output_directory: Path
    preset: Preset | None
    overrides: Mapping[str, Any]
    """Values for the fields of the preset's training and model configurations."""
    cache_directory: Path | None = None
    unreported_labels: Collection[str] = ()
    fold_number: int = 1
    image_directory: Path | None = None
    validation_path: Path | None = None
    initial_model_path: Path | None = None


def train_detector(context: Context, request: TrainingRequest, progress: ProgressCallback) -> DetectorCard | None:
    """Train and save a model, and return its card. Return None on every process but the main one."""
    # Only the final evaluation uses this library. If it is missing, fail before the training.
    importlib.import_module("faster_coco_eval")
    has_label_sets = any((request.dataset_path / label_set.name).is_dir() for label_set in LABEL_SETS)
    preset = request.preset or ("compact" if has_label_sets else "paper")
    train_preset = _train_compact_preset if preset == "compact" else _train_stride_preset
    model_and_card = train_preset(context, request, progress)
    return save_model(*model_and_card, request.output_directory) if model_and_card else None


def evaluate_active_detector(
    context: Context, dataset_directory: Path, split: Split, progress: ProgressCallback
) -> SplitSummary:
    detector = load_active_detector(context)
    device = select_device(context.settings.device)
    metrics = evaluate_split(detector.model, detector.card, read_label_sets(dataset_directory), split, device, progress)
    return summarise_metrics(metrics, detector.card)


def load_model(path: Path) -> tuple[Dino, DetectorCard]:
    """Load a model directory, or a checkpoint in the format of STRIDE's authors."""
    if path.is_dir():
        card, weights = DetectorCard.read_directory(path)
        return deserialise_model(card, weights), card
    model = read_checkpoint(path)
    card, _ = serialise_model(model, build_stride_card(model, "stride"))
    return model, card


def save_model(model: Dino, card: DetectorCard, output_directory: Path) -> DetectorCard:
    """Save the model under the name of `output_directory`, and return its card with that name and its digest."""
    name = re.sub(r"[^a-z0-9._-]+", "-", output_directory.resolve().name.lower())
    card, weights = serialise_model(model, replace(card, name=name))
    card.write_directory(output_directory, weights)
    return card


def get_cache_directory(context: Context, requested_directory: Path | None) -> Path:
    return requested_directory or context.data_dir / "training"


def _train_compact_preset(
    context: Context, request: TrainingRequest, progress: ProgressCallback
) -> tuple[Dino, DetectorCard] | None:
    if unknown_labels := set(request.unreported_labels) - set(LABELS):
        raise InvalidInputError(
            f"`unclaimed` names the unknown class {min(unknown_labels)!r}. The classes are: {', '.join(LABELS)}.",
            parameters=["unclaimed"],
        )
    if request.validation_path or request.image_directory:
        raise InvalidInputError(
            "`validation` and `images` apply only to the presets paper and deformable-detr.",
            parameters=["validation", "images"],
        )
    initial_model, initial_digest = _load_initial_model(request)
    if initial_model and initial_model.config != COMPACT_MODEL_CONFIG:
        raise InvalidInputError(
            f"`init` is {request.initial_model_path}, which is not a compact detector. The compact preset needs one.",
            parameters=["init"],
        )
    config = _apply_overrides(CompactTrainingConfig(), request.overrides)
    # The cache is keyed by the annotations, so that edited labels never reuse stale windows.
    annotation_paths = sorted(request.dataset_path.glob("*/annotations.json"))
    annotations_digest = _compute_digest([path.read_bytes() for path in annotation_paths])
    return train_compact_detector(
        request.dataset_path,
        config,
        cache_directory=get_cache_directory(context, request.cache_directory) / annotations_digest,
        run_directory=_get_run_directory(request, config, annotations_digest, initial_digest),
        initial_model=initial_model,
        unreported_labels=request.unreported_labels,
        device=select_device(context.settings.device),
        progress=progress,
    )


def _train_stride_preset(
    context: Context, request: TrainingRequest, progress: ProgressCallback
) -> tuple[Dino, DetectorCard] | None:
    model_overrides = {name: value for name, value in request.overrides.items() if name in _ARCHITECTURE_SETTINGS}
    training_overrides = {name: value for name, value in request.overrides.items() if name not in model_overrides}
    default_model_config = DEFORMABLE_DETR if request.preset == "deformable-detr" else DinoConfig()
    model_config = _apply_overrides(default_model_config, model_overrides)
    if model_config.width % 32 or model_config.width % model_config.heads:
        raise InvalidInputError(
            f"width={model_config.width} must be a multiple of 32 and of heads={model_config.heads}."
        )
    config = _apply_overrides(StrideTrainingConfig(), training_overrides, other_names=_ARCHITECTURE_SETTINGS)
    train_fold, validation_fold = _read_folds(request)
    initial_model, initial_digest = _load_initial_model(request)
    model = initialise_model(model_config, train_fold, config.seed, initial_model)
    card = train_stride_detector(
        model,
        train_fold,
        validation_fold,
        config,
        run_directory=_get_run_directory(request, config, train_fold.digest, model_config, initial_digest),
        unreported_labels=request.unreported_labels,
        device=select_device(context.settings.device),
        progress=progress,
    )
    return (model, card) if card else None


def _read_folds(request: TrainingRequest) -> tuple[Fold, Fold]:
    """Read the training and validation folds, and check that their images exist."""
    train_path = request.dataset_path
    validation_path = request.validation_path
    if request.dataset_path.is_dir():
        train_path = get_fold_path(request.dataset_path, request.fold_number)
        other_fold_path = get_fold_path(request.dataset_path, get_other_fold_number(request.fold_number))
        validation_path = validation_path or other_fold_path
    if validation_path is None:
        raise InvalidInputError(
            "Set `validation` to a COCO file of other images. It determines which classes the model reports.",
            parameters=["validation"],
        )
    train_fold = read_fold(train_path, request.image_directory)
    validation_fold = read_fold(validation_path, request.image_directory)
    train_fold.check_images_exist()
    validation_fold.check_images_exist()
    return train_fold, validation_fold


def _load_initial_model(request: TrainingRequest) -> tuple[Dino | None, str | None]:
    """Return the model to start from and its digest, or two Nones."""
    if request.initial_model_path is None:
        return None, None
    model, card = load_model(request.initial_model_path)
    return model, card.digest


def _apply_overrides[Config: (CompactTrainingConfig, StrideTrainingConfig, DinoConfig)](
    defaults: Config, overrides: Mapping[str, Any], other_names: Collection[str] = ()
) -> Config:
    """Return `defaults` with validated `overrides`. An error also lists `other_names` as settings of the preset."""
    names: list[str] = [field.name for field in fields(defaults)]
    if unknown_names := overrides.keys() - set(names):
        raise InvalidInputError(
            f"This preset has no setting {min(unknown_names)!r}. Its settings are: {', '.join([*names, *other_names])}."
        )
    try:
        config = TypeAdapter(type(defaults)).validate_python(asdict(defaults) | dict(overrides))
    except ValidationError as error:
        details = error.errors()[0]
        raise InvalidInputError(f"Invalid setting {details['loc'][0]}={details['input']}: {details['msg']}.") from error
    for name in overrides:
        value = getattr(config, name)
        allows_zero = name in _ZERO_ALLOWED_SETTINGS
        if not (isinstance(value, bool) or value > 0 or (value == 0 and allows_zero)):
            requirement = "0 or greater" if allows_zero else "greater than 0"
            raise InvalidInputError(f"Invalid setting {name}={value}: it must be {requirement}.")
    return config


def _get_run_directory(
    request: TrainingRequest, config: CompactTrainingConfig | StrideTrainingConfig, *inputs: object
) -> Path:
    """Return a directory that is specific to `inputs`, and to the settings that a run can't resume across."""
    fixed_settings = {name: value for name, value in asdict(config).items() if name not in _RESUMABLE_SETTINGS}
    return request.output_directory / f"run-{_compute_digest([fixed_settings, *inputs])}"


def _compute_digest(values: list[Any]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]
