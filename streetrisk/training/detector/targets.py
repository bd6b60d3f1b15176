"""The ground truth of a batch, and the IoU of boxes in its cx, cy, w, h format."""

from dataclasses import dataclass, fields
from typing import Self

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert, box_iou, generalized_box_iou

MicroBatch = dict[str, Tensor]
"""The input of one forward pass. Its `weight` is its share of the step's loss, relative to the other micro-batches."""


@dataclass(frozen=True)
class Targets:
    """The objects of each image, padded to the largest number in the batch."""

    boxes: Tensor
    """`[B, N, 4]`, relative cx, cy, w, h."""
    label_ids: Tensor
    """`[B, N]`"""
    is_valid: Tensor
    """`[B, N]`: false for padding."""
    is_exhaustive: Tensor
    """`[B, classes]`: true where all objects of the class are annotated, so unmatched predictions are negatives."""

    @classmethod
    def from_lists(cls, boxes: list[Tensor], label_ids: list[Tensor], is_exhaustive: Tensor) -> Self:
        """Pad each image's `boxes` `[n, 4]` and `label_ids` `[n]`."""
        # A temporary image with one object keeps N at 1 or more for a batch with no objects.
        padded_ids = pad_sequence([*label_ids, label_ids[0].new_full((1,), -1)], batch_first=True, padding_value=-1)
        padded_boxes = pad_sequence([*boxes, boxes[0].new_full((1, 4), 0.5)], batch_first=True, padding_value=0.5)
        return cls(padded_boxes[:-1], padded_ids[:-1].clamp(min=0), padded_ids[:-1] >= 0, is_exhaustive)

    @classmethod
    def from_micro_batch(cls, micro_batch: MicroBatch) -> Self:
        return cls(*(micro_batch[field.name] for field in fields(cls)))

    def to_micro_batch(self) -> MicroBatch:
        """Return the fields by name. The loss is a mean over objects, so `weight` is their number."""
        return vars(self) | {"weight": self.is_valid.sum().clamp(min=1).float()}


def to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    boxes_xyxy: Tensor = box_convert(boxes_cxcywh, "cxcywh", "xyxy")
    return boxes_xyxy


def compute_aligned_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the element-wise IoU `[...]` of broadcastable cx, cy, w, h boxes `[..., 4]`."""
    iou: Tensor = box_iou(to_xyxy(first)[..., None, :], to_xyxy(second)[..., None, :])
    return iou[..., 0, 0]


def compute_aligned_giou(first: Tensor, second: Tensor) -> Tensor:
    """Return the element-wise generalised IoU `[...]` of broadcastable cx, cy, w, h boxes `[..., 4]`."""
    giou: Tensor = generalized_box_iou(to_xyxy(first)[..., None, :], to_xyxy(second)[..., None, :])
    return giou[..., 0, 0]
