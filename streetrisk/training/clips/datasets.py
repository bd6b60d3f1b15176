"""Clips with their accident times, from CADP as published or from a directory of videos with a `labels.csv`."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from streetrisk.errors import InvalidInputError
from streetrisk.inference.clips.video.frames import Frame, compute_working_size
from streetrisk.inference.clips.video.reader import open_video_path
from streetrisk.training.clips.cadp import LabelledFrame, read_cadp

_LABELS_FILE = "labels.csv"
# CADP stores no frame rate. Its paper counts 90 frames as 4.5 s.
_CADP_RATE_HZ = 20
_DEFAULT_FOLD_COUNT = 4
_DIGEST_LENGTH = 24


@dataclass(frozen=True)
class LabelledClip:
    name: str
    digest: str
    """A hash of the clip's files, used as a cache key."""
    iter_frames: Callable[[int], Iterator[Frame]]
    """Called with the rate in Hz."""
    accident_s: float | None
    fold: int
    contact_point: tuple[float, float] | None = None
    """The point of first contact, as fractions of the width and the height."""

    def compute_accident_step(self, rate_hz: int) -> int | None:
        return None if self.accident_s is None else round(self.accident_s * rate_hz)


def read_clips(directory: Path, split: str, contacts_path: Path | None = None) -> list[LabelledClip]:
    """Read a data set. `split` applies to CADP. `contacts_path` is a CSV of `file`, `contact_x` and `contact_y`."""
    # Imported here because it loads pandas, which the training loop does not need.
    from streetrisk.training.clips.label_tables import read_contact_points, read_labels

    clips: list[LabelledClip] = []
    if (directory / _LABELS_FILE).is_file():
        for index, label in enumerate(read_labels(directory / _LABELS_FILE)):
            clip = LabelledClip(
                name=label.video_path.relative_to(directory).as_posix(),
                digest=_hash_files([label.video_path]),
                iter_frames=partial(_iter_video_frames, label.video_path),
                accident_s=label.accident_s,
                fold=index % _DEFAULT_FOLD_COUNT if label.fold is None else label.fold,
            )
            clips.append(clip)
    elif (directory / "annotations").is_dir():
        clips = _read_cadp_clips(directory, split)
    else:
        raise InvalidInputError(f"{directory} has neither a {_LABELS_FILE} nor CADP's directory annotations/.")
    if contacts_path is not None:
        points = read_contact_points(contacts_path, [clip.name for clip in clips])
        clips = [replace(clip, contact_point=point) for clip, point in zip(clips, points, strict=True)]
    return clips


def _read_cadp_clips(directory: Path, split: str) -> list[LabelledClip]:
    clips: list[LabelledClip] = []
    for video in read_cadp(directory, split):
        # Every CADP video has an accident, so one without an accident label is not a negative.
        if video.accident_frame is None:
            continue
        clip = LabelledClip(
            name=video.id,
            digest=_hash_files([frame.path for frame in video.frames]),
            iter_frames=partial(_iter_cadp_frames, video.frames),
            accident_s=sum(frame.number < video.accident_frame for frame in video.frames) / _CADP_RATE_HZ,
            fold=len(clips) % _DEFAULT_FOLD_COUNT,
        )
        clips.append(clip)
    return clips


def _hash_files(paths: Sequence[Path]) -> str:
    """Hash the concatenation of the files."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _iter_video_frames(path: Path, rate_hz: int) -> Iterator[Frame]:
    with open_video_path(path) as video:
        yield from video.iter_frames(rate_hz=rate_hz)


def _iter_cadp_frames(frames: Sequence[LabelledFrame], rate_hz: int) -> Iterator[Frame]:
    for step, frame in enumerate(frames[:: _CADP_RATE_HZ // rate_hz]):
        image = Image.fromarray(frame.read_image())
        rgb = np.array(image.resize(compute_working_size(*image.size), Image.Resampling.BOX))
        time_s = step / rate_hz
        yield Frame(time_s, time_s, rgb)
