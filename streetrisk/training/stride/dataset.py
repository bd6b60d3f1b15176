"""A reader for COCO annotations, with the collision counts and positions that STRIDE adds to them."""

import hashlib
import json
import math
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streetrisk.arrays import BoolArray, FloatArray, IntArray
from streetrisk.errors import InvalidInputError

_MAX_ANNOTATION_BYTES = 2**30
# STRIDE's image names end in _LAT_LON_YEAR.
_POSITION_IN_FILE_NAME = re.compile(r"_(?P<lat>-?\d{1,2}\.\d+)_(?P<lon>-?\d{1,3}\.\d+)_\d{4}\.\w+$")

_CocoRecord = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """One image with its annotations."""

    path: Path
    annotated_size: tuple[float, float]
    """The width and height of the boxes' coordinate system, which may differ from the file's."""
    boxes_xyxy: FloatArray
    labels: tuple[str, ...]
    is_crowd: BoolArray
    collisions: float | None
    """None if the paper matched the panorama to no intersection."""
    lon_lat: tuple[float, float] | None


@dataclass(frozen=True)
class Fold:
    """The content of one annotation file."""

    path: Path
    digest: str
    labels: tuple[str, ...]
    """In the order of the category ids."""
    samples: list[Sample]

    def check_images_exist(self) -> None:
        if missing_paths := [sample.path for sample in self.samples if not sample.path.is_file()]:
            raise InvalidInputError(
                f"{len(missing_paths):,} of the {len(self.samples):,} images of {self.path.name} are missing, such as "
                f"{missing_paths[0]}. Add them, or set `images` to their directory.",
                code="missing_images",
                parameters=["images"],
            )

    def find_counted_indices(self) -> IntArray:
        """Return the indices of the samples that have a collision count, of which there must be at least one."""
        indices = np.flatnonzero([sample.collisions is not None for sample in self.samples])
        if not len(indices):
            raise InvalidInputError(f"No image or annotation of {self.path.name} has an `accidents` count.")
        return indices

    def get_counts(self) -> FloatArray:
        """Return each sample's collision count, or NaN."""
        return np.array([sample.collisions for sample in self.samples], float)

    def get_observed_counts(self) -> FloatArray:
        """Return the collision counts of the samples that have one."""
        return self.get_counts()[self.find_counted_indices()]

    def get_positions(self) -> FloatArray:
        """Return `[N, 2]` longitudes and latitudes. Only a sample with no count may lack them, and it gets NaN."""
        for sample in self.samples:
            if sample.collisions is not None and sample.lon_lat is None:
                raise InvalidInputError(
                    f"{sample.path.name} has a count but no position, in its name or as `latitude` and `longitude`."
                )
        return np.array([sample.lon_lat or (math.nan, math.nan) for sample in self.samples])


def get_fold_path(dataset_directory: Path, fold_number: int) -> Path:
    return dataset_directory / "annotations" / f"fold{fold_number}_objects_accidents.json"


def get_other_fold_number(fold_number: int) -> int:
    return 2 if fold_number == 1 else 1


def read_fold(path: Path, image_directory: Path | None = None) -> Fold:
    """Read an annotation file.

    `image_directory` defaults to `images/` beside the file or beside its directory, or else to the file's directory.
    """
    if not path.is_file():
        raise InvalidInputError(
            f"{path} does not exist. STRIDE's layout is images/, and annotations/ with {get_fold_path(path, 1).name} "
            f"and {get_fold_path(path, 2).name}."
        )
    if path.stat().st_size > _MAX_ANNOTATION_BYTES:
        raise InvalidInputError(
            f"{path} is larger than {_MAX_ANNOTATION_BYTES >> 30} GB. Remove its segmentations, or split it."
        )
    content = path.read_bytes()
    if image_directory is None:
        directory = path.absolute().parent
        image_directory = next(filter(Path.is_dir, (directory / "images", directory.parent / "images")), directory)
    try:
        labels, samples = _parse_coco(json.loads(content), image_directory)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{path} is not a valid COCO annotation file: {cause}.") from error
    return Fold(path, hashlib.sha256(content).hexdigest()[:12], labels, samples)


def _parse_coco(coco: _CocoRecord, image_directory: Path) -> tuple[tuple[str, ...], list[Sample]]:
    labels_by_id = {category["id"]: _to_snake_case(category["name"]) for category in coco["categories"]}
    annotations_by_image = defaultdict(list)
    for annotation in coco.get("annotations", ()):
        if "bbox" in annotation and annotation["category_id"] not in labels_by_id:
            raise ValueError(f"category {annotation['category_id']!r} is used but not listed")
        annotations_by_image[annotation["image_id"]].append(annotation)
    samples = [
        _parse_sample(image, annotations_by_image.pop(image["id"], []), labels_by_id, image_directory)
        for image in coco["images"]
    ]
    if annotations_by_image:
        raise ValueError(f"image {next(iter(annotations_by_image))!r} has annotations but is not listed")
    if not samples or len({image["id"] for image in coco["images"]}) < len(samples):
        raise ValueError("it must list images, each with a unique id")
    labels = tuple(dict.fromkeys(labels_by_id[category_id] for category_id in sorted(labels_by_id)))
    return labels, samples


def _to_snake_case(name: str) -> str:
    if not (words := re.findall(r"\w+", unicodedata.normalize("NFC", name).lower())):
        raise ValueError("a category has no name")
    return "_".join(words)


def _parse_sample(
    image: _CocoRecord, annotations: list[_CocoRecord], labels_by_id: dict[Any, str], image_directory: Path
) -> Sample:
    file_name = image["file_name"].replace("\\", "/")
    objects = [annotation for annotation in annotations if "bbox" in annotation]
    boxes = np.array([annotation["bbox"] for annotation in objects], float).reshape(len(objects), 4)
    size = float(image["width"]), float(image["height"])
    if not (np.isfinite(boxes).all() and min(size) > 0):
        raise ValueError(f"{file_name} has a box that is not finite, or a size that is not positive")
    boxes[:, 2:] += boxes[:, :2]
    records = [image, *annotations]
    count = _parse_image_value("accidents", file_name, records)
    return Sample(
        path=image_directory / file_name,
        annotated_size=size,
        boxes_xyxy=boxes,
        labels=tuple(labels_by_id[annotation["category_id"]] for annotation in objects),
        is_crowd=np.array([bool(annotation.get("iscrowd")) for annotation in objects], bool),
        collisions=None if count is None or count < 0 else count,
        lon_lat=_parse_position(file_name, records),
    )


def _parse_image_value(key: str, file_name: str, records: list[_CocoRecord]) -> float | None:
    """Return the one value of `key` in `records`. STRIDE repeats an image's values on each of its annotations."""
    values = {float(record[key]) for record in records if record.get(key) not in (None, "")}
    values = set(filter(math.isfinite, values))
    if len(values) > 1:
        raise ValueError(f"the annotations of {file_name} disagree on `{key}`")
    return values.pop() if values else None


def _parse_position(file_name: str, records: list[_CocoRecord]) -> tuple[float, float] | None:
    """Return the longitude and latitude in the file name, or else those in `records`."""
    if match := _POSITION_IN_FILE_NAME.search(file_name):
        return float(match["lon"]), float(match["lat"])
    lat = _parse_image_value("latitude", file_name, records)
    lon = _parse_image_value("longitude", file_name, records)
    if lat is None or lon is None:
        return None
    # The published files swap the two fields, which puts Bogotá in Antarctica.
    is_swapped = -76 < lat < -72 and 3 < lon < 6
    return (lat, lon) if is_swapped else (lon, lat)
