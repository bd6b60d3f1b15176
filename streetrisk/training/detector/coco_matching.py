"""COCO's matching of predicted boxes to ground truth, and the precision-recall curves that result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streetrisk.arrays import FloatArray

CocoBox = dict[str, Any]
"""A COCO annotation, or with a `score` a COCO result."""


class PrecisionRecallCurves(NamedTuple):
    """The curves for up to 100 predictions per image."""

    precision: FloatArray
    """`[IoU threshold from 0.5 to 0.95, recall, class, area range]`. It is −1 where there is no ground truth."""
    scores: FloatArray
    """The score threshold at each element of `precision`."""
    recalls: FloatArray
    """The values along the recall axis."""


def to_coco_box(image_index: int, box_xyxy: NDArray[np.floating], label_id: int = 0) -> CocoBox:
    x1, y1, x2, y2 = box_xyxy.tolist()
    width = x2 - x1
    height = y2 - y1
    return {
        "image_id": image_index + 1,
        "category_id": label_id + 1,
        "bbox": [x1, y1, width, height],
        "area": width * height,
        "iscrowd": 0,
    }


def match_boxes(
    true_boxes: list[CocoBox],
    predicted_boxes: list[CocoBox],
    image_count: int,
    class_count: int = 1,
    area_ranges: Sequence[tuple[float, float]] = ((0, 1e10),),
) -> PrecisionRecallCurves:
    # Imported here, so that training runs on a host without it.
    from faster_coco_eval import COCO, COCOeval_faster

    dataset = COCO(
        {
            "images": [{"id": index + 1} for index in range(image_count)],
            "categories": [{"id": index + 1, "name": str(index)} for index in range(class_count)],
            "annotations": [box | {"id": box_id} for box_id, box in enumerate(true_boxes, start=1)],
        }
    )
    evaluation = COCOeval_faster(dataset, dataset.loadRes(predicted_boxes), "bbox")
    evaluation.params.areaRng = [list(area_range) for area_range in area_ranges]
    evaluation.params.areaRngLbl = list(map(str, area_ranges))
    evaluation.evaluate()
    evaluation.accumulate()
    return PrecisionRecallCurves(
        evaluation.eval["precision"][..., -1], evaluation.eval["scores"][..., -1], evaluation.params.recThrs
    )
