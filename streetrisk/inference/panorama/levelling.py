"""Levelling of a tilted panorama before detection, and the mapping of boxes back to the upload's pixels."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.inference.image.directions import Vectors, to_directions, to_relative_xy
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.panorama.detections import Detections

_ROWS_PER_CHUNK = 128
_SAMPLES_PER_BOX_SIDE = 17


class PanoramaSampler:
    """Bilinear sampling of a decoded panorama, continuous across its seam."""

    def __init__(self, decoded: Image.Image, *, wraps: bool) -> None:
        padding_mode = "circular" if wraps else "replicate"
        self._pixels = functional.pad(pil_to_tensor(decoded)[None].float(), (1, 1, 0, 0), padding_mode)
        self._grid_scale = torch.tensor([decoded.width / (decoded.width + 2), 1])

    def sample_pixels(self, relative_xy: Vectors) -> Tensor:
        """Return uint8 `[3, H, W]` for relative positions `[H, W, 2]`."""
        grid = (torch.from_numpy(relative_xy).float() * 2 - 1) * self._grid_scale
        pixels = functional.grid_sample(self._pixels, grid[None], padding_mode="border", align_corners=False)
        return pixels[0].round_().byte()


def level_panorama(decoded: Image.Image, image: SourceImage) -> Image.Image:
    """Return `decoded` as a level camera would have recorded it, with the same size and extent."""
    if image.tilt_rotation is None:
        return decoded
    sampler = PanoramaSampler(decoded, wraps=image.wraps_horizontally)
    x = (np.arange(decoded.width, dtype=np.float32) + 0.5) / decoded.width
    y = (np.arange(decoded.height, dtype=np.float32) + 0.5) / decoded.height
    chunks = [
        sampler.sample_pixels(_locate_in_upload(image, x, y[start : start + _ROWS_PER_CHUNK, None]))
        for start in range(0, decoded.height, _ROWS_PER_CHUNK)
    ]
    return Image.fromarray(torch.cat(chunks, 1).permute(1, 2, 0).numpy())


def restore_tilt(detections: Detections, image: SourceImage) -> Detections:
    """Replace each box of the levelled panorama with the box that encloses its content in the upload."""
    if image.tilt_rotation is None:
        return detections
    size = np.array([image.width, image.height])
    corners = detections.boxes_xyxy.reshape(-1, 2, 2) / size
    x, y = np.linspace(corners[:, 0], corners[:, 1], _SAMPLES_PER_BOX_SIDE, axis=1).transpose(2, 0, 1)
    points = _locate_in_upload(image, x[:, None, :], y[:, :, None]).reshape(len(corners), _SAMPLES_PER_BOX_SIDE**2, 2)
    if image.wraps_horizontally:
        centre_x = points[:, _SAMPLES_PER_BOX_SIDE**2 // 2, None, 0]
        points[..., 0] -= np.round(points[..., 0] - centre_x)
        points[..., 0] -= np.floor(points[..., 0].min(1, keepdims=True))
    else:
        points[..., 0] = points[..., 0].clip(0, 1)
    points[..., 1] = points[..., 1].clip(0, 1)
    return replace(detections, boxes_xyxy=np.hstack([points.min(1) * size, points.max(1) * size]))


def _locate_in_upload(image: SourceImage, x: Vectors, y: Vectors) -> Vectors:
    """Map relative positions in the levelled panorama to those in the upload."""
    assert image.extent is not None and image.tilt_rotation is not None
    # Multiplying row vectors from the right applies the inverse rotation.
    return to_relative_xy(image.extent, to_directions(image.extent, x, y) @ image.tilt_rotation)
