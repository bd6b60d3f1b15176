import json
from collections import defaultdict

import numpy as np
import pytest
import torch

from streetrisk.inference.boxes import compute_areas, compute_iou
from streetrisk.inference.panorama.views import WINDOW_PX
from streetrisk.progress import ignore_progress
from streetrisk.training.detector import pseudo_labels
from streetrisk.training.detector.datasets import LABELS, VEHICLE_LABEL_ID, read_label_sets
from streetrisk.training.detector.synthesis.canvas import MASK_IGNORE_INDEX, MASK_SIDE_PX
from streetrisk.training.detector.synthesis.windows import WindowComposer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def images(real_data):
    return read_label_sets(real_data / "street_labels")


def test_groups_stay_within_one_split_and_the_test_split_is_the_published_one(images, real_data):
    split_by_path = {image.path: image.split for image in images}
    for directory in (real_data / "street_labels").iterdir():
        splits_by_group = defaultdict(set)
        for record in json.loads((directory / "annotations.json").read_bytes())["images"]:
            split = split_by_path[directory / record["file_name"]]
            assert (split == "test") == (record["split"] == "test")
            splits_by_group[record["group"], record.get("frame", 0) // 600].add(split)
        assert {len(splits) for splits in splits_by_group.values()} == {1}


def test_windows_are_deterministic_and_their_boxes_match_their_masks(images):
    train_images = [image for image in images if image.split == "train"][::25]
    composer = WindowComposer(train_images, defaultdict(list), seed=0)
    labels = set()
    for index in range(30):
        window = composer.compose_window(index)
        assert (window.boxes_xyxy >= 0).all()
        assert (window.boxes_xyxy <= WINDOW_PX + 0.01).all()
        labels |= {LABELS[label_id] for label_id in window.label_ids}
        has_mask = window.mask.max() < MASK_IGNORE_INDEX
        for box in window.boxes_xyxy[window.label_ids == VEHICLE_LABEL_ID]:
            x1, y1, x2, y2 = (box / (WINDOW_PX / MASK_SIDE_PX)).round().astype(int)
            if has_mask and min(x2 - x1, y2 - y1) > 4:
                assert (window.mask[y1:y2, x1:x2] == VEHICLE_LABEL_ID + 1).mean() > 0.2
    assert len(labels) >= 9
    assert composer.compose_window(29).image.tobytes() == window.image.tobytes()


@pytest.mark.usefixtures("detr")
def test_pseudo_labels_split_touching_vehicles_and_are_cached(images, tmp_path, monkeypatch):
    def get_vehicle_boxes(image):
        return image.boxes_xyxy[np.equal(image.label_ids, VEHICLE_LABEL_ID)]

    # Of the frames with one vehicle annotation, the one with the largest. It merges several touching cars.
    candidates = [image for image in images if image.label_set.has_masks and len(get_vehicle_boxes(image)) == 1]
    image = max(candidates, key=lambda image: compute_areas(get_vehicle_boxes(image))[0])
    arguments = [image.path], tmp_path / "vehicles.jsonl", torch.device("cpu"), ignore_progress
    boxes_by_path = pseudo_labels.label_vehicles(*arguments)
    boxes = np.array(boxes_by_path[image.path])
    enclosing_box = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
    assert len(boxes) > 1
    assert compute_iou(enclosing_box, get_vehicle_boxes(image)[0]) > 0.9

    monkeypatch.delattr(pseudo_labels, "load_pretrained_detr")
    assert pseudo_labels.label_vehicles(*arguments) == boxes_by_path
