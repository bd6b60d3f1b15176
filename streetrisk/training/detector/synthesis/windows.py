"""Deterministic composition of training windows from the label sets."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from streetrisk.arrays import BoolArray, Float32Array
from streetrisk.inference.boxes import compute_areas
from streetrisk.inference.panorama.views import WINDOW_PX
from streetrisk.training.detector.datasets import VEHICLE_LABEL_ID, BoxList, LabelledImage
from streetrisk.training.detector.synthesis.canvas import Window, is_large_enough, jitter_colours, sample_log_uniform
from streetrisk.training.detector.synthesis.cutouts import SignCutouts, paste_background_patch, paste_hard_negative
from streetrisk.training.detector.synthesis.road_markings import RoadPainter
from streetrisk.training.detector.synthesis.scenes import Scene, read_scene, warp_scene


class _SamplingConfig(NamedTuple):
    weight: float
    """The label set's fraction of the windows."""
    mosaic_shapes: list[tuple[int, int]]
    """The rows and columns of its mosaics, which are chosen uniformly from this list."""


_SAMPLING_BY_LABEL_SET = {
    "camvid32": _SamplingConfig(0.58, []),
    "kaggle_road_signs": _SamplingConfig(0.14, [(1, 1), (1, 1), (1, 2), (2, 2), (2, 2)]),
    "rf100_road_signs": _SamplingConfig(0.07, [(1, 1), (2, 2), (2, 2), (3, 3), (4, 4)]),
    "crosswalks_italy": _SamplingConfig(0.14, [(1, 1), (1, 1), (1, 1), (2, 1), (2, 2), (3, 2)]),
    "speed_bumps_india": _SamplingConfig(0.07, [(1, 1), (1, 1), (2, 1), (2, 2)]),
}
_MIN_VISIBLE_FRACTION = 0.25


class WindowComposer:
    def __init__(self, images: list[LabelledImage], vehicle_boxes: dict[Path, BoxList], seed: int) -> None:
        self._vehicle_boxes = vehicle_boxes
        self._seed = seed
        self._images_by_label_set: dict[str, list[LabelledImage]] = defaultdict(list)
        for image in images:
            self._images_by_label_set[image.label_set.name].append(image)
        self._cutouts = SignCutouts(images)
        self._scene_cache: dict[Path, Scene] = {}

    def compose_window(self, index: int) -> Window:
        """Compose a window, which depends only on the images, the seed and `index`."""
        rng = np.random.default_rng([self._seed, index])
        names = list(self._images_by_label_set)
        weights = np.array([_SAMPLING_BY_LABEL_SET[name].weight for name in names])
        images = self._images_by_label_set[rng.choice(names, p=weights / weights.sum())]
        if images[0].label_set.has_masks:
            window = self._compose_street_scene(images[rng.integers(len(images))], rng)
        else:
            window = self._compose_mosaic(images, rng)
        return replace(window, image=jitter_colours(window.image, rng))

    def _compose_street_scene(self, image: LabelledImage, rng: np.random.Generator) -> Window:
        if image.path not in self._scene_cache:
            self._scene_cache[image.path] = read_scene(image, self._vehicle_boxes[image.path])
        canvas = warp_scene(self._scene_cache[image.path], rng)
        painter = RoadPainter(canvas, rng)
        for _ in range(rng.choice([0, 0, 1, 2, 3])):
            painter.paint_crosswalk()
        for _ in range(rng.choice([0, 0, 1, 2])):
            painter.paint_lane_line()
        for _ in range(rng.integers(0, 3)):
            paste_background_patch(canvas, rng)
        for _ in range(rng.integers(0, 6)):
            paste_hard_negative(canvas, rng)
        for _ in range(rng.integers(0, 5)):
            self._cutouts.paste_sign(canvas, rng)
        return canvas.to_window()

    def _compose_mosaic(self, images: list[LabelledImage], rng: np.random.Generator) -> Window:
        label_set = images[0].label_set
        shapes = _SAMPLING_BY_LABEL_SET[label_set.name].mosaic_shapes
        row_count, column_count = shapes[rng.integers(len(shapes))]
        tile_size = WINDOW_PX // column_count, WINDOW_PX // row_count
        mosaic = Image.new("RGB", (WINDOW_PX, WINDOW_PX))
        boxes_by_tile = []
        label_ids_by_tile = []
        for row, column in np.ndindex(row_count, column_count):
            image = images[rng.integers(len(images))]
            vehicle_boxes = np.array(self._vehicle_boxes.get(image.path, []), np.float32).reshape(-1, 4)
            image_boxes = np.concatenate([image.boxes_xyxy, vehicle_boxes])
            image_label_ids = np.array(image.label_ids + [VEHICLE_LABEL_ID] * len(vehicle_boxes), np.int64)
            tile, tile_boxes, is_visible = _crop_tile(image.load_rgb(), image_boxes, tile_size, rng)
            tile_origin = column * tile_size[0], row * tile_size[1]
            mosaic.paste(tile, tile_origin)
            boxes_by_tile.append(tile_boxes[is_visible] + np.array(tile_origin * 2, np.float32))
            label_ids_by_tile.append(image_label_ids[is_visible])
        boxes = np.concatenate(boxes_by_tile)
        label_ids = np.concatenate(label_ids_by_tile)
        keep_mask = is_large_enough(boxes, label_ids)
        return Window(mosaic, boxes[keep_mask], label_ids[keep_mask], label_set.exhaustive_labels)


def _crop_tile(
    image: Image.Image, boxes_xyxy: Float32Array, tile_size: tuple[int, int], rng: np.random.Generator
) -> tuple[Image.Image, Float32Array, BoolArray]:
    """Return a random, resized and possibly flipped crop, the boxes in its pixels, and which are still visible."""
    image_size = np.array(image.size)
    crop_size = image_size * np.minimum(sample_log_uniform(rng, 0.65, 1.2) * rng.uniform(0.85, 1.15, 2), 1)
    origin = rng.uniform(0, 1, 2) * (image_size - crop_size)
    region = (*origin.tolist(), *np.minimum(origin + crop_size, image_size).tolist())
    tile = image.resize(tile_size, Image.Resampling.BILINEAR, box=region)
    corners = (boxes_xyxy.reshape(-1, 2, 2) - origin) * tile_size / crop_size
    boxes = corners.clip(0, tile_size).reshape(-1, 4)
    is_visible = compute_areas(boxes) > _MIN_VISIBLE_FRACTION * compute_areas(corners.reshape(-1, 4))
    if rng.random() < 0.5:
        tile = ImageOps.mirror(tile)
        boxes[:, [0, 2]] = tile_size[0] - boxes[:, [2, 0]]
    return tile, boxes.astype(np.float32), is_visible
