"""The scene embeddings of street photos and of their augmented copies, cached on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.arrays import FloatArray, IntArray
from streetrisk.atomic_write import write_atomically
from streetrisk.errors import InvalidInputError
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.image.reader import parse_image, read_image_bytes
from streetrisk.inference.panorama.scene_embeddings import embed_scene_views
from streetrisk.inference.panorama.scene_views import SCENE_VIEW_SIZE, list_photo_regions
from streetrisk.progress import ProgressCallback
from streetrisk.training.pcpm.examples import Examples

# Every second photo gets an augmented copy, which limits the run time on a CPU.
_AUGMENTATION_STRIDE = 2
_VIEWS_PER_CACHE_FILE = 64
_MIN_CROP_FRACTION = 0.7


@dataclass(frozen=True)
class StreetPhotos:
    """Level perspective photos, each with the pedestrian crashes at its position."""

    paths: Sequence[Path]
    lon_lat: FloatArray
    counts: FloatArray
    folds: IntArray


def embed_photos(
    model: Dino, photos: StreetPhotos, cache_directory: Path, progress: ProgressCallback
) -> tuple[Examples, IntArray]:
    """Return the examples, and the index of each one's photo. The first `len(photos.paths)` are not augmented.

    `cache_directory` must be specific to `model` and `photos`. An interrupted run resumes from it.
    """
    photo_count = len(photos.paths)
    photo_indices = np.r_[:photo_count, :photo_count:_AUGMENTATION_STRIDE]
    device = next(model.parameters()).device
    cache_directory.mkdir(parents=True, exist_ok=True)
    queries = []
    visual = []
    for rows in batched(range(len(photo_indices)), _VIEWS_PER_CACHE_FILE):
        cache_path = cache_directory / f"{rows[0]:07}.npz"
        if not cache_path.exists():
            views = [_load_view(photos, photo_indices[row], augment=row >= photo_count) for row in rows]
            embeddings = embed_scene_views(model, torch.stack([pil_to_tensor(view) for view in views]).to(device))
            with write_atomically(cache_path) as temporary_path:
                np.savez(temporary_path, *(array.astype(np.float16) for array in embeddings))
        with np.load(cache_path) as arrays:
            queries.append(arrays["arr_0"])
            visual.append(arrays["arr_1"])
        progress("Embedding photos", (rows[-1] + 1) / len(photo_indices))
    lon_lat = photos.lon_lat[photo_indices]
    return Examples(np.vstack(queries), np.vstack(visual), lon_lat, photos.counts[photo_indices]), photo_indices


def _load_view(photos: StreetPhotos, index: int, *, augment: bool) -> Image.Image:
    """Return the photo's middle scene view."""
    path = photos.paths[index]
    try:
        image = parse_image(read_image_bytes(path), "perspective")
        decoded = image.decode(1)
    except InvalidInputError as error:
        raise error.with_prefix(f"{path}: ") from error
    regions = list_photo_regions(image)
    x1, y1, x2, y2 = regions[len(regions) // 2]
    if not augment:
        return decoded.resize(SCENE_VIEW_SIZE, Image.Resampling.BILINEAR, (x1, y1, x2, y2))
    # The crop imitates a narrower lens and a camera that is not level.
    rng = np.random.default_rng([1, index])
    fraction = rng.uniform(_MIN_CROP_FRACTION, 1)
    left = x1 + rng.uniform(0, 1 - fraction) * (x2 - x1)
    top = y1 + rng.uniform(0, 1 - fraction) * (y2 - y1)
    box = (left, top, left + fraction * (x2 - x1), top + fraction * (y2 - y1))
    return _jitter_appearance(ImageOps.mirror(decoded.resize(SCENE_VIEW_SIZE, Image.Resampling.BILINEAR, box)), rng)


def _jitter_appearance(view: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Randomise exposure, white balance, saturation and sharpness, to imitate other cameras and overcast seasons."""
    gamma = np.exp(rng.uniform(-0.4, 0.4))
    tone_curve = np.linspace(0, 1, 256) ** gamma * rng.uniform(0.65, 1.2)
    channel_curves = [(tone_curve * rng.uniform(0.92, 1.08)).clip(0, 1) * 255 for _ in "RGB"]
    view = view.point(np.concatenate(channel_curves).astype(int).tolist())
    view = ImageEnhance.Color(view).enhance(rng.uniform(0.3, 1.5))
    return ImageEnhance.Sharpness(view).enhance(rng.uniform(0.2, 2))
