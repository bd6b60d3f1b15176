"""Training of the shipped collision module from a table of street photos and their crash counts."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch

from streetrisk.errors import ConflictError, InvalidInputError
from streetrisk.geo.tabular.columns import find_column, format_values, list_column_names
from streetrisk.geo.tabular.numbers import parse_numbers
from streetrisk.geo.tabular.reader import read_csv
from streetrisk.inference.dino.config import CollisionConfig
from streetrisk.inference.panorama.card import CollisionModuleCard
from streetrisk.progress import ProgressCallback
from streetrisk.risk.regression import fit_shape
from streetrisk.service.context import Context
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.training.pcpm.scene_dataset import StreetPhotos, embed_photos
from streetrisk.training.pcpm.scene_recipe import compute_scores, predict_out_of_fold, train_scene_module

_NUMBER_COLUMNS = ("lon", "lat", "pedestrian_crashes", "fold")


def train_scene_pcpm(
    context: Context,
    table_path: Path,
    image_directory: Path,
    output_directory: Path,
    *,
    years: float,
    credit: str,
    terms: str,
    cache_directory: Path,
    progress: ProgressCallback,
) -> CollisionModuleCard:
    """Cross-validate a module for the active detector, train it on all photos, and write it with its card."""
    photos = read_street_photos(table_path, image_directory)
    detector = load_active_detector(context)
    if not detector.card.has_scene_embeddings:
        raise ConflictError(f"The active detector, {detector.card.name}, is not a compact one.")
    cache_name = compute_cache_name(detector.card.digest, photos)
    examples, photo_indices = embed_photos(detector.model, photos, cache_directory / cache_name, progress)
    config = CollisionConfig(examples.compute_region(), max_count=None, years=years, rate_shape=1, scene_views=True)
    predicted = predict_out_of_fold(config, examples, photos.folds[photo_indices], progress)[: len(photos.paths)]
    module = train_scene_module(config, examples)
    weights = safetensors.torch.save(module.state_dict())
    card = CollisionModuleCard(
        output_directory.resolve().name,
        description=(
            "STRIDE's pedestrian collision prediction module without coordinates, on 90° perspective views. It was "
            f"trained on {len(photos.paths):,} photos with {photos.counts.sum():,.0f} crashes in {years:g} years."
        ),
        terms=terms,
        # The dispersion on held-out folds is larger than on the training data.
        config=replace(config, rate_shape=fit_shape(photos.counts, predicted, np.ones(len(predicted)))),
        detector_digest=detector.card.digest,
        data=[{"name": table_path.name, "credit": credit, "terms": terms}],
        measured={"out_of_fold": compute_scores(predicted, photos.counts)},
    ).attach_digest(weights)
    card.write_directory(output_directory, weights)
    return card


def compute_cache_name(detector_digest: str, photos: StreetPhotos) -> str:
    paths = "\n".join(str(path.resolve()) for path in photos.paths)
    return f"scenes-{detector_digest}-{hashlib.sha256(paths.encode()).hexdigest()[:12]}"


def read_street_photos(table_path: Path, image_directory: Path) -> StreetPhotos:
    table = read_csv(table_path.read_bytes())
    column_names = list_column_names(table)
    columns = {name: find_column(column_names, [name]) for name in ("path", *_NUMBER_COLUMNS)}
    if None in columns.values():
        raise InvalidInputError(
            f"{table_path.name} needs the columns {', '.join(columns)}. Its columns are {format_values(column_names)}."
        )
    numbers = np.column_stack([parse_numbers(table[columns[name]]) for name in _NUMBER_COLUMNS])
    _, _, counts, folds = numbers.T
    is_invalid = ~np.isfinite(numbers).all(1) | (counts < 0) | (counts % 1 != 0) | (folds % 1 != 0)
    if is_invalid.any():
        raise InvalidInputError(
            f"Row {table.index[is_invalid][0]} of {table_path.name} is invalid. Expected degrees in lon and lat, a "
            "count in pedestrian_crashes, and an integer in fold."
        )
    if len(set(folds[counts > 0])) < 2:
        raise InvalidInputError(f"Cross-validation needs crashes in at least two folds of {table_path.name}.")
    paths = [image_directory / path for path in table[columns["path"]]]
    return StreetPhotos(paths, numbers[:, :2], counts, folds.astype(np.int64))
