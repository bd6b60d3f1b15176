import pytest
import torch
from torchvision.ops import box_convert, box_iou

from streetrisk.inference.clips.detection.detr import DETR_REPOSITORY, load_pretrained_detr
from streetrisk.inference.clips.video.reader import open_video_path
from streetrisk.inference.runtime import normalise_images

COCO_CAR_ID = 3
pytestmark = pytest.mark.slow


# transformers imports `kernels`, whose extension module gives this warning on Python 3.15.
@pytest.mark.filterwarnings("ignore:type builtins.* has multiple Py_tp_:DeprecationWarning")
@torch.inference_mode()
def test_detr_detects_the_same_cars_as_transformers(detr, real_data):
    from transformers import DetrForObjectDetection

    with open_video_path(real_data / "clips/cadp_1407/1407.mp4") as video:
        frame = next(video.iter_frames())
    image = normalise_images(torch.tensor(frame.rgb).permute(2, 0, 1))
    reference = DetrForObjectDetection.from_pretrained(DETR_REPOSITORY)(image[None])
    is_car = reference.logits[0].softmax(-1)[:, COCO_CAR_ID] > 0.9
    scale = torch.tensor([*frame.size, *frame.size])
    expected_boxes = box_convert(reference.pred_boxes[0, is_car], "cxcywh", "xyxy") * scale
    assert len(expected_boxes) >= 3

    boxes = torch.from_numpy(detr.detect_road_users(frame.rgb).boxes_xyxy)
    assert box_iou(expected_boxes, boxes).amax(1).min() > 0.75

    _, unquantized_boxes = load_pretrained_detr(torch.device("cpu"), quantize=False)(image)
    torch.testing.assert_close(unquantized_boxes[is_car], reference.pred_boxes[0, is_car], rtol=0, atol=0.02)
