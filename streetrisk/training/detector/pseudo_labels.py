"""Model-labelled vehicle boxes from DETR, because the label sets merge touching vehicles or don't annotate them."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torchvision.ops import nms
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.inference.clips.detection.detr import Detr, load_pretrained_detr
from streetrisk.inference.runtime import normalise_images
from streetrisk.progress import ProgressCallback
from streetrisk.training.detector.datasets import BoxList
from streetrisk.training.detector.targets import to_xyxy

# COCO's car, truck and bus.
_VEHICLE_CLASS_IDS = [3, 8, 6]
_MIN_SCORE = 0.85
_NMS_IOU = 0.6
_MIN_LONG_SIDE_PX = 448
_MAX_LONG_SIDE_PX = 768


def label_vehicles(
    paths: Sequence[Path], cache_file: Path, device: torch.device, progress: ProgressCallback
) -> dict[Path, BoxList]:
    """Return the vehicle boxes of each image. Results are appended to `cache_file`, and reused by later calls."""
    cached_lines = cache_file.read_text().splitlines() if cache_file.exists() else []
    boxes_by_path = dict(json.loads(line) for line in cached_lines)
    if unlabelled_paths := [path for path in paths if str(path) not in boxes_by_path]:
        # The quantised backbone is calibrated on traffic-camera frames, not on street-level photos.
        model = load_pretrained_detr(device, quantize=False)
        with cache_file.open("a", buffering=1) as file:
            for completed_count, path in enumerate(unlabelled_paths, start=1):
                boxes = _detect_vehicles(model, path, device)
                boxes_by_path[str(path)] = boxes
                file.write(json.dumps([str(path), boxes]) + "\n")
                progress("Labelling vehicles", completed_count / len(unlabelled_paths))
    return {path: boxes_by_path[str(path)] for path in paths}


@torch.inference_mode()
def _detect_vehicles(model: Detr, path: Path, device: torch.device) -> BoxList:
    with Image.open(path) as file:
        image = file.convert("RGB")
    long_side = max(image.size)
    scale = min(max(long_side, _MIN_LONG_SIDE_PX), _MAX_LONG_SIDE_PX) / long_side
    resized = image.resize((round(image.width * scale), round(image.height * scale)))
    logits, relative_boxes = model(normalise_images(pil_to_tensor(resized).to(device)))
    scores = logits.float().softmax(-1)[:, _VEHICLE_CLASS_IDS].sum(-1).cpu()
    boxes = to_xyxy(relative_boxes.float().cpu()).clamp(0, 1) * torch.tensor(image.size * 2)
    is_confident = scores > _MIN_SCORE
    boxes = boxes[is_confident]
    vehicle_boxes: BoxList = boxes[nms(boxes, scores[is_confident], _NMS_IOU)].round().tolist()
    return vehicle_boxes
