"""The five label sets (annotated image data sets), the mapping of their classes to our labels, and their splits."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from streetrisk.arrays import Float32Array
from streetrisk.errors import InvalidInputError

LABELS = (
    "traffic_sign", "traffic_light", "crossing_sign", "stop_sign", "sidewalk",
    "crosswalk", "lane_marking", "speed_bump", "trees", "parked_vehicles",
)  # fmt: skip
VEHICLE_LABEL_ID = LABELS.index("parked_vehicles")

Split = Literal["train", "validation", "test"]
Outline = Literal["rectangle", "ellipse", "diamond", "octagon"]
BoxList = list[list[float]]
"""x1, y1, x2, y2 boxes in pixels, as JSON stores them."""

_GROUPS_PER_VALIDATION_GROUP = 8
_FRAMES_PER_GROUP = 600  # 20 s of video, after which the car is in another street.


@dataclass(frozen=True)
class LabelSet:
    name: str
    credit: str
    terms: str
    class_labels: dict[str, str]
    """Our label for each of its class names."""
    exhaustive_labels: frozenset[str]
    """The labels of which every object is annotated. Others may be present without a box, so they give no negatives."""
    outlines: dict[str, Outline] = field(default_factory=dict)
    """The shape of each class that can be cut out and pasted into a scene."""
    has_masks: bool = False
    needs_vehicle_pseudo_labels: bool = True


_ROUND_SIGNS = (
    "do_not_enter", "do_not_stop", "do_not_turn_l", "do_not_turn_r", "do_not_u_turn",
    "enter_left_lane", "left_right_lane", "no_parking",
)  # fmt: skip
_WARNING_SIGNS = ("railway_crossing", "t_intersection_l", "traffic_light", "warning")
_PANEL_SIGNS = ("bus_stop", "parking", "u_turn")
_SIGNALS = ("green_light", "red_light", "yellow_light")

LABEL_SETS = (
    LabelSet(
        name="camvid32",
        credit="CamVid: Brostow, Shotton, Fauqueur and Cipolla, University of Cambridge",
        terms="no licence seen; treat as non-commercial",
        class_labels={
            "SignSymbol": "traffic_sign",
            "TrafficLight": "traffic_light",
            "Sidewalk": "sidewalk",
            "LaneMkgsDriv": "lane_marking",
            "Tree": "trees",
            **dict.fromkeys(("Car", "SUVPickupTruck", "Truck_Bus"), "parked_vehicles"),
        },
        # Its masks cover every pixel, and its streets have almost no crosswalks, speed bumps, stop or crossing signs.
        exhaustive_labels=frozenset(LABELS),
        has_masks=True,
    ),
    LabelSet(
        name="kaggle_road_signs",
        credit="Road Sign Detection: Andrew Maranhão",
        terms="CC0, seen second-hand",
        class_labels={
            "speedlimit": "traffic_sign",
            "trafficlight": "traffic_light",
            "crosswalk": "crossing_sign",
            "stop": "stop_sign",
        },
        # Of the signs that we label traffic_sign, it annotates only speed limits.
        exhaustive_labels=frozenset({"traffic_light", "crossing_sign", "stop_sign", "parked_vehicles"}),
        outlines={"speedlimit": "ellipse", "trafficlight": "rectangle", "crosswalk": "rectangle", "stop": "octagon"},
    ),
    LabelSet(
        name="rf100_road_signs",
        credit="Road Signs: Roboflow 100",
        terms="CC BY 4.0",
        class_labels={
            **dict.fromkeys(_ROUND_SIGNS + _WARNING_SIGNS + _PANEL_SIGNS, "traffic_sign"),
            **dict.fromkeys(_SIGNALS, "traffic_light"),
            **dict.fromkeys(("ped_crossing", "ped_zebra_cross"), "crossing_sign"),
            "stop": "stop_sign",
        },
        exhaustive_labels=frozenset({"traffic_sign", "traffic_light", "crossing_sign", "stop_sign"}),
        outlines={
            **dict.fromkeys(_ROUND_SIGNS, "ellipse"),
            **dict.fromkeys((*_WARNING_SIGNS, "ped_zebra_cross"), "diamond"),
            **dict.fromkeys((*_PANEL_SIGNS, *_SIGNALS, "ped_crossing"), "rectangle"),
            "stop": "octagon",
        },
        needs_vehicle_pseudo_labels=False,
    ),
    LabelSet(
        name="crosswalks_italy",
        credit="The authors of xN1ckuz/Crosswalks-Detection-using-YOLO",
        terms="CC BY 4.0",
        class_labels={"crosswalk": "crosswalk"},
        exhaustive_labels=frozenset({"crosswalk", "speed_bump", "parked_vehicles"}),
    ),
    LabelSet(
        name="speed_bumps_india",
        credit="AGV IIT Kharagpur, S. Swan and V. Varma",
        terms="no licence seen",
        class_labels={"Speed Bump": "speed_bump"},
        exhaustive_labels=frozenset({"speed_bump", "parked_vehicles"}),
    ),
)


@dataclass(frozen=True)
class LabelledImage:
    label_set: LabelSet
    path: Path
    split: Split
    boxes_xyxy: Float32Array
    class_names: tuple[str, ...]
    """The class of each box, by the label set's name for it."""

    @property
    def label_ids(self) -> list[int]:
        return [LABELS.index(self.label_set.class_labels[name]) for name in self.class_names]

    def load_rgb(self) -> Image.Image:
        with Image.open(self.path) as image:
            return image.convert("RGB")


def read_label_sets(directory: Path) -> list[LabelledImage]:
    """Return every image of the label sets in `directory`, which has one subdirectory for each."""
    available = [label_set for label_set in LABEL_SETS if (directory / label_set.name / "annotations.json").is_file()]
    if not available:
        names = ", ".join(label_set.name for label_set in LABEL_SETS)
        raise InvalidInputError(
            f"{directory} contains no label set. Expected NAME/annotations.json, where NAME is one of: {names}."
        )
    return [image for label_set in available for image in _read_label_set(label_set, directory / label_set.name)]


def _read_label_set(label_set: LabelSet, directory: Path) -> list[LabelledImage]:
    coco = json.loads((directory / "annotations.json").read_bytes())
    category_names = {category["id"]: category["name"] for category in coco["categories"]}
    annotations_by_image = defaultdict(list)
    for annotation in coco["annotations"]:
        if category_names[annotation["category_id"]] in label_set.class_labels:
            annotations_by_image[annotation["image_id"]].append(annotation)
    images = []
    for image in coco["images"]:
        annotations = annotations_by_image[image["id"]]
        boxes = np.array([annotation["bbox"] for annotation in annotations], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        class_names = tuple(category_names[annotation["category_id"]] for annotation in annotations)
        path = directory / image["file_name"]
        images.append(LabelledImage(label_set, path, _assign_split(image), boxes, class_names))
    return images


def _assign_split(image: dict[str, Any]) -> Split:
    """Keep the fixed test split, and assign one in eight of the other groups to validation."""
    if image["split"] == "test":
        return "test"
    group = f"{image['group']}/{image.get('frame', 0) // _FRAMES_PER_GROUP}"
    return "validation" if zlib.crc32(group.encode()) % _GROUPS_PER_VALIDATION_GROUP == 0 else "train"
