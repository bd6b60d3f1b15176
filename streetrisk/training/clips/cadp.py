"""A reader of the CADP data set as published: `extracted_frames/<id>/<n>.jpg` and `annotations/<split>/<id>.txt`."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from streetrisk.arrays import Float32Array, IntArray, UInt8Array
from streetrisk.errors import InvalidInputError

# CADP's spelling of `LABELS`, in the same order.
_ROAD_USER_LABELS = ("person", "car", "bus", "two-wheeler", "three-wheeler", "others")
_IGNORE_REGION_LABELS = ("farregion", "crowdregion")
_SEPARATOR_LABEL = "separator"
_VALID_LABELS = (*_ROAD_USER_LABELS, *_IGNORE_REGION_LABELS, _SEPARATOR_LABEL)


@dataclass(frozen=True)
class LabelledFrame:
    path: Path
    number: int
    boxes_xyxy: Float32Array
    label_ids: IntArray
    ignore_regions_xyxy: Float32Array
    """The regions in which road users are not labelled."""

    def read_image(self) -> UInt8Array:
        try:
            with Image.open(self.path) as image:
                return np.array(image.convert("RGB"))
        except OSError as error:
            raise InvalidInputError(f"{self.path} is missing or is not an image.") from error


@dataclass(frozen=True)
class CadpVideo:
    id: str
    frames: list[LabelledFrame]
    accident_frame: int | None
    """The number of the first frame that has a box with the attribute `Colliding`."""


class _Annotation(NamedTuple):
    """One row of a VATIC annotation file."""

    track_id: str
    box_xyxy: tuple[float, float, float, float]
    frame_number: int
    label: str
    is_colliding: bool


def read_cadp(root: Path, split: str) -> list[CadpVideo]:
    annotation_paths = sorted((root / "annotations" / split).glob("[!.]*.txt"))
    if not annotation_paths:
        raise InvalidInputError(
            f"{root} has no annotations/{split}/<id>.txt. Specify the directory into which CADP was extracted."
        )
    return [_read_video(path, root / "extracted_frames" / path.stem.zfill(6)) for path in annotation_paths]


def _read_video(annotation_path: Path, frame_directory: Path) -> CadpVideo:
    if not frame_directory.is_dir():
        raise InvalidInputError(f"{annotation_path.name} has no frames: the directory {frame_directory} is missing.")
    annotations_by_frame: dict[int, list[_Annotation]] = defaultdict(list)
    separator_frames: dict[str, list[int]] = defaultdict(list)
    colliding_frames = []
    for annotation in _read_annotations(annotation_path):
        if annotation.label == _SEPARATOR_LABEL:
            separator_frames[annotation.track_id].append(annotation.frame_number)
            continue
        x1, y1, x2, y2 = annotation.box_xyxy
        if x2 > x1 and y2 > y1:
            annotations_by_frame[annotation.frame_number].append(annotation)
        if annotation.is_colliding:
            colliding_frames.append(annotation.frame_number)

    first_frame, last_frame = _compute_valid_range(list(separator_frames.values()))
    images = sorted((int(path.stem), path) for path in frame_directory.glob("*.jpg") if path.stem.isdecimal())
    frames = [
        _build_frame(path, number, annotations_by_frame[number])
        for number, path in images
        if first_frame <= number <= last_frame
    ]
    if not frames:
        raise InvalidInputError(f"None of the frames that {annotation_path.name} labels is in {frame_directory}.")
    accident_frame = min((number for number in colliding_frames if first_frame <= number <= last_frame), default=None)
    return CadpVideo(annotation_path.stem, frames, accident_frame)


def _read_annotations(path: Path) -> list[_Annotation]:
    """Parse the rows of a VATIC file, except those marked as lost (outside the frame)."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not text.strip():
        raise InvalidInputError(
            f"{path} is empty, so its video's road users would be treated as background. Replace or remove it."
        )
    annotations = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        try:
            annotation = _parse_annotation(line) if line.strip() else None
        except ValueError as error:
            raise InvalidInputError(
                f"Line {line_number} of {path} is not a VATIC row with one of CADP's labels."
            ) from error
        if annotation is not None:
            annotations.append(annotation)
    return annotations


def _parse_annotation(line: str) -> _Annotation | None:
    track_id, x1, y1, x2, y2, frame, is_lost, _, _, label, *attributes = shlex.split(line.lower())
    box_xyxy = (float(x1), float(y1), float(x2), float(y2))
    annotation = _Annotation(track_id, box_xyxy, int(frame), label, "colliding" in attributes)
    if int(is_lost):
        return None
    if label not in _VALID_LABELS:
        raise ValueError(f"Unknown label {label!r}.")
    return annotation


def _compute_valid_range(separator_frames: list[list[int]]) -> tuple[float, float]:
    """Return the first and last valid frame numbers, from the frame numbers of each separator track.

    As in the authors' code, a single separator ends the valid frames, and several separators enclose them.
    """
    if not separator_frames:
        return 0, np.inf
    if len(separator_frames) == 1:
        return 0, min(separator_frames[0])
    return min(map(min, separator_frames)), max(map(max, separator_frames))


def _build_frame(path: Path, number: int, annotations: list[_Annotation]) -> LabelledFrame:
    road_users = [annotation for annotation in annotations if annotation.label in _ROAD_USER_LABELS]
    ignore_regions = [annotation for annotation in annotations if annotation.label in _IGNORE_REGION_LABELS]
    label_ids = np.array([_ROAD_USER_LABELS.index(road_user.label) for road_user in road_users], np.int64)
    return LabelledFrame(path, number, _stack_boxes(road_users), label_ids, _stack_boxes(ignore_regions))


def _stack_boxes(annotations: list[_Annotation]) -> Float32Array:
    return np.array([annotation.box_xyxy for annotation in annotations], np.float32).reshape(-1, 4)
