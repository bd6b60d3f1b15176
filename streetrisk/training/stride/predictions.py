"""A detector's predictions for a fold. As in the STRIDE paper, the boxes are not merged or filtered."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.arrays import Float32Array, FloatArray
from streetrisk.atomic_write import write_atomically
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.panorama.detections import Detections
from streetrisk.inference.runtime import autocast_float16, normalise_images
from streetrisk.progress import ProgressCallback
from streetrisk.training.detector.targets import to_xyxy
from streetrisk.training.stride.dataset import Fold, Sample
from streetrisk.training.stride.strips import read_strip

_MAX_DETECTIONS = 300


@dataclass(frozen=True)
class Predictions:
    """One entry for each sample. Box coordinates are fractions of its strip's size."""

    detections: list[Detections]
    true_boxes_xyxy: list[FloatArray]
    queries: NDArray[np.float16]
    """`[N, Q, width]`"""
    visual: Float32Array
    """`[N, channels]`"""


def predict_fold(
    model: Dino,
    logit_labels: Sequence[str | None],
    fold: Fold,
    device: torch.device,
    progress: ProgressCallback,
    cache_directory: Path | None = None,
) -> Predictions:
    """Run `model` on every sample.

    `cache_directory` must be specific to this model and fold, and lets a second call resume. Without it, the query
    embeddings are not retained: `queries` has Q = 0.
    """
    model.to(device).eval()
    labels = np.array([label or "" for label in logit_labels])
    query_count = model.config.queries if cache_directory else 0
    queries = np.zeros((len(fold.samples), query_count, model.config.width), np.float16)
    detections_by_sample = []
    true_boxes = []
    visual = []
    for index, sample in enumerate(fold.samples):
        if cache_directory:
            arrays = _load_or_predict_sample(model, sample, device, cache_directory / f"{index}.npz")
        else:
            arrays = _predict_sample(model, sample, device)
        detections = Detections(labels[arrays["logit_ids"]], arrays["scores"], arrays["boxes"])
        detections_by_sample.append(detections[detections.labels != ""])
        true_boxes.append(arrays["truth"])
        visual.append(arrays["visual"])
        sample_queries = arrays["queries"][:query_count]
        queries[index, : len(sample_queries)] = sample_queries
        progress(f"Running the detector on {fold.path.name}", (index + 1) / len(fold.samples))
    return Predictions(detections_by_sample, true_boxes, queries, np.stack(visual))


def _load_or_predict_sample(
    model: Dino, sample: Sample, device: torch.device, cache_path: Path
) -> dict[str, np.ndarray]:
    if not cache_path.exists():
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        arrays = _predict_sample(model, sample, device)
        with write_atomically(cache_path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(cache_path) as archive:
        return dict(archive)


@torch.inference_mode()
def _predict_sample(model: Dino, sample: Sample, device: torch.device) -> dict[str, np.ndarray]:
    """Return the arrays of one cache file, by their stored names."""
    strip = read_strip(sample, model.config.strip_rows)
    with autocast_float16(device):
        output = model(normalise_images(pil_to_tensor(strip.image)[None].to(device)))
    logits = output.logits[0]
    scores, flat_indices = logits.sigmoid().flatten().topk(min(_MAX_DETECTIONS, logits.numel()))
    query_indices, logit_indices = torch.unravel_index(flat_indices, logits.shape)
    tensors = {
        "scores": scores.double(),
        "logit_ids": logit_indices,
        "boxes": to_xyxy(output.boxes[0, query_indices]).double(),
        "queries": output.queries[0].half(),
        "visual": output.visual[0].float(),
    }
    return {"truth": strip.boxes_xyxy} | {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
