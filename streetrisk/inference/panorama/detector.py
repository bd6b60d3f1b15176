"""The panorama detector: an image in, its detections and embeddings out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import torch
from torchvision.ops import box_convert

from streetrisk.arrays import Float32Array
from streetrisk.inference.boxes import compute_areas
from streetrisk.inference.dino.model import Dino, DinoOutput
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.stitching import reject_dual_fisheye
from streetrisk.inference.panorama.card import DetectorCard
from streetrisk.inference.panorama.detections import Detections
from streetrisk.inference.panorama.filtering import drop_implausible, relabel_illegible_signs
from streetrisk.inference.panorama.levelling import level_panorama, restore_tilt
from streetrisk.inference.panorama.merging import drop_nested, merge_views
from streetrisk.inference.panorama.scene_embeddings import embed_scene_views
from streetrisk.inference.panorama.scene_views import extract_scene_views
from streetrisk.inference.panorama.views import STRIP_OVERSAMPLING, View, build_strip_views, build_window_views
from streetrisk.inference.runtime import autocast_bfloat16, autocast_float16, normalise_images

_MAX_WINDOW_QUERIES = 300
# A truncated object scores lower than a complete one, and merging still needs it to complete the box.
_CANDIDATE_THRESHOLD_FACTOR = 0.6
_GPU_WINDOWED_BATCH_SIZE = 4


@dataclass(frozen=True)
class PreprocessedImage:
    image: SourceImage
    views: list[View]
    pixels: torch.Tensor
    """uint8 `[views, 3, H, W]`"""
    scene_pixels: torch.Tensor | None
    """uint8 `[scene views, 3, H, W]`. None for a detector that has no scene embeddings."""


@dataclass(frozen=True)
class DetectorOutput:
    """The detections of one image, and the embeddings that a collision module takes as input."""

    detections: Detections
    queries: Float32Array
    """`[Q, width]`: the decoder's output embeddings."""
    visual: Float32Array
    """`[channels]`: the backbone's average-pooled features."""
    scene_queries: Float32Array | None = None
    """`[scene views, Q, width]`"""
    scene_visual: Float32Array | None = None
    """`[scene views, channels]`"""


class Detector:
    def __init__(self, model: Dino, card: DetectorCard, device: torch.device) -> None:
        self.model = model.to(device)
        self.card = card
        self._device = device
        self._is_strip = card.framing == "strip"
        self._logit_labels = np.array([label or "" for label in card.logit_labels])
        self._logit_thresholds = np.array([card.thresholds.get(label, np.inf) for label in self._logit_labels])

    @property
    def batch_size(self) -> int:
        """The number of images to pass to `detect_batch` for the best throughput."""
        return 1 if self._device.type == "cpu" or self._is_strip else _GPU_WINDOWED_BATCH_SIZE

    def detect_objects(self, image: SourceImage) -> DetectorOutput:
        return self.detect_preprocessed(self.preprocess_image(image))

    def preprocess_image(self, image: SourceImage) -> PreprocessedImage:
        """Decode and level `image`, and extract its views. Other threads may call this while the model runs."""
        views = build_strip_views(image, self.card.config.strip_rows) if self._is_strip else build_window_views(image)
        oversampling = STRIP_OVERSAMPLING if self._is_strip else 1
        decoded = image.decode(max(view.scale for view in views) * oversampling)
        reject_dual_fisheye(decoded, image)
        decoded = level_panorama(decoded, image)
        scene_pixels = extract_scene_views(decoded, image) if self.card.has_scene_embeddings else None
        pixels = np.stack([np.asarray(view.extract_pixels(decoded, image)) for view in views])
        return PreprocessedImage(image, views, torch.from_numpy(pixels).permute(0, 3, 1, 2), scene_pixels)

    def detect_preprocessed(self, preprocessed: PreprocessedImage) -> DetectorOutput:
        return self.detect_batch([preprocessed])[0]

    @torch.inference_mode()
    def detect_batch(self, batch: Sequence[PreprocessedImage]) -> list[DetectorOutput]:
        """Detect objects in each image. Consecutive images whose views have one size share a forward pass."""
        groups = groupby(batch, lambda preprocessed: preprocessed.pixels.shape[2:])
        return [output for _, group in groups for output in self._detect_group(list(group))]

    def _detect_group(self, group: list[PreprocessedImage]) -> list[DetectorOutput]:
        autocast = autocast_float16 if self._is_strip else autocast_bfloat16
        with autocast(self._device):
            pixels = torch.cat([preprocessed.pixels.to(self._device) for preprocessed in group])
            output = self.model(normalise_images(pixels))
        view_counts = [len(preprocessed.views) for preprocessed in group]
        tensors = (output.logits, output.boxes, output.queries, output.visual)
        tensors_by_image = (tensor.float().cpu().split(view_counts) for tensor in tensors)
        return [
            self._postprocess_output(preprocessed, DinoOutput(logits, boxes, None, queries, visual))
            for preprocessed, logits, boxes, queries, visual in zip(group, *tensors_by_image, strict=True)
        ]

    def _postprocess_output(self, preprocessed: PreprocessedImage, output: DinoOutput) -> DetectorOutput:
        """Merge, filter and threshold the predictions for the views of one image."""
        image = preprocessed.image
        candidates = [
            (view, self._extract_candidates(output, view_index, view))
            for view_index, view in enumerate(preprocessed.views)
        ]
        detections = drop_implausible(merge_views(candidates, image, is_strip=self._is_strip), image)
        if not self._is_strip:
            detections = relabel_illegible_signs(detections, image)
        thresholds = np.array([self.card.thresholds.get(label, np.inf) for label in detections.labels])
        detections = detections[detections.scores >= thresholds]
        queries = output.queries.flatten(0, 1)
        if not self._is_strip:
            detections = drop_nested(detections, image)
            ranking = output.logits.amax(-1).flatten().argsort(descending=True)
            queries = queries[ranking[:_MAX_WINDOW_QUERIES]]
        result = DetectorOutput(restore_tilt(detections, image), queries.numpy(), output.visual.mean(0).numpy())
        if preprocessed.scene_pixels is None:
            return result
        scene_queries, scene_visual = embed_scene_views(self.model, preprocessed.scene_pixels.to(self._device))
        return replace(result, scene_queries=scene_queries, scene_visual=scene_visual)

    def _extract_candidates(self, output: DinoOutput, view_index: int, view: View) -> Detections:
        """Return one view's predictions that score high enough to be merged, in image pixels."""
        scores = output.logits[view_index].sigmoid().double().numpy()
        query_indices, logit_indices = np.nonzero(scores >= self._logit_thresholds * _CANDIDATE_THRESHOLD_FACTOR)
        relative_boxes = box_convert(output.boxes[view_index], "cxcywh", "xyxy").clamp(0, 1).double().numpy()
        x1, y1, x2, y2 = view.region
        boxes = relative_boxes[query_indices] * ((x2 - x1, y2 - y1) * 2) + (x1, y1) * 2
        candidates = Detections(self._logit_labels[logit_indices], scores[query_indices, logit_indices], boxes)
        return candidates[compute_areas(boxes) > 0]
