"""The detectors of the CADP paper (Shah et al., 2018): Faster R-CNN with one of three RoI poolers, and SSD."""

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor
from torchvision.models.detection.ssd import SSD

from streetrisk.arrays import UInt8Array
from streetrisk.inference.clips.card import BackboneName, RoadUserConfig
from streetrisk.inference.clips.detection.context_mining import (
    BINS_PER_SIDE,
    AugmentedContextMining,
    ContextMining,
    RegionPooler,
)
from streetrisk.inference.clips.detection.road_users import LABELS, RoadUserDetections

_CHANNEL_COUNT = 256
# Class 0 of a torchvision detector is the background.
_CLASS_COUNT = len(LABELS) + 1
# The paper's anchors start at 128 pixels, and no distant pedestrian overlaps those enough to be proposed.
_ANCHOR_SIZES_PX = (16, 32, 64, 128, 256, 512)
_ANCHOR_ASPECT_RATIOS = (0.5, 1.0, 2.0)
_PROPOSAL_COUNT = 300


class ResNetBackbone(nn.Module):
    """The first three stages of a ResNet. The parameter names are those of torchvision's and timm's weights."""

    def __init__(self, name: BackboneName) -> None:
        super().__init__()
        resnet = torchvision.models.get_model(name)
        self.conv1 = resnet.conv1
        self.bn1 = resnet.bn1
        self.maxpool = resnet.maxpool
        self.layer1 = resnet.layer1
        self.layer2 = resnet.layer2
        self.layer3 = resnet.layer3
        self.out_channels: tuple[int, int] = (resnet.fc.in_features // 4, resnet.fc.in_features // 2)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature maps at strides 8 and 16."""
        stem_features = self.maxpool(self.bn1(self.conv1(images)).relu_())
        stride_8_features = self.layer2(self.layer1(stem_features))
        return stride_8_features, self.layer3(stride_8_features)


class _FasterRcnnBackbone(nn.Module):
    """One feature map, at stride 16."""

    out_channels = _CHANNEL_COUNT

    def __init__(self, resnet: ResNetBackbone) -> None:
        super().__init__()
        self.resnet = resnet
        self.projection = _build_conv_block(resnet.out_channels[1], kernel_size=1)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.projection(self.resnet(images)[1])
        return features


class _SsdBackbone(nn.Module):
    """Five feature maps, at strides 8 to 128."""

    def __init__(self, resnet: ResNetBackbone) -> None:
        super().__init__()
        self.resnet = resnet
        self.out_channels = [*resnet.out_channels, _CHANNEL_COUNT, _CHANNEL_COUNT, _CHANNEL_COUNT]
        self.extra = nn.ModuleList(_build_conv_block(in_channels, stride=2) for in_channels in self.out_channels[1:-1])

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        feature_maps = list(self.resnet(images))
        for block in self.extra:
            feature_maps.append(block(feature_maps[-1]))
        return {str(level): features for level, features in enumerate(feature_maps)}


def build_cadp_detector(config: RoadUserConfig, resnet: ResNetBackbone) -> nn.Module:
    """Build a torchvision detection model, whose labels are the indices into `LABELS` plus 1."""
    model: nn.Module = _build_ssd(config, resnet) if config.variant == "ssd" else _build_faster_rcnn(config, resnet)
    return model


def _build_ssd(config: RoadUserConfig, resnet: ResNetBackbone) -> SSD:
    anchor_generator = DefaultBoxGenerator(aspect_ratios=[[2]] * 5, scales=[0.03, 0.08, 0.18, 0.35, 0.6, 0.9])
    size = (config.short_side_px, config.short_side_px)
    return SSD(_SsdBackbone(resnet), anchor_generator, size, _CLASS_COUNT, score_thresh=0.05, detections_per_img=100)


def _build_faster_rcnn(config: RoadUserConfig, resnet: ResNetBackbone) -> FasterRCNN:
    poolers = {
        "plain": RegionPooler(),
        "cm": ContextMining(config.contexts, config.step_px),
        "acm": AugmentedContextMining(config.contexts // 2, config.step_px),
    }
    return FasterRCNN(
        _FasterRcnnBackbone(resnet),
        min_size=config.short_side_px,
        max_size=2 * config.short_side_px,
        rpn_anchor_generator=AnchorGenerator((_ANCHOR_SIZES_PX,), (_ANCHOR_ASPECT_RATIOS,)),
        rpn_post_nms_top_n_test=_PROPOSAL_COUNT,
        box_roi_pool=poolers[config.variant],
        box_head=_build_box_head(config.features),
        box_predictor=FastRCNNPredictor(config.features, _CLASS_COUNT),
        box_batch_size_per_image=128,
        box_positive_fraction=0.5,
    )


def _build_conv_block(in_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, _CHANNEL_COUNT, kernel_size, stride, padding=kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_CHANNEL_COUNT), nn.ReLU(inplace=True))


def _build_box_head(width: int) -> nn.Sequential:
    # Max-pooled features are all large and similar, so a head without batch norm converges slowly.
    head = nn.Sequential(nn.Flatten())
    for in_features in (_CHANNEL_COUNT * BINS_PER_SIDE**2, width):
        head.extend([nn.Linear(in_features, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()])
    return head


class CadpDetector:
    """A road-user detector that runs a model from `build_cadp_detector`."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model: FasterRCNN = model.eval().to(device)
        self._device = device

    @torch.inference_mode()
    def detect_road_users(self, rgb: UInt8Array) -> RoadUserDetections:
        return _to_detections(self.model([self._to_tensor(rgb)])[0])

    @torch.inference_mode()
    def extract_features(self, rgb: UInt8Array, max_objects: int) -> tuple[RoadUserDetections, Tensor]:
        """Return the top `max_objects` detections, and Faster R-CNN's last hidden layer `[1 + max_objects, features]`.

        Row 0 describes the full frame. The detections' rows follow, and then zero padding.
        """
        roi_heads = self.model.roi_heads
        images, _ = self.model.transform([self._to_tensor(rgb)])
        image_sizes = images.image_sizes
        feature_maps = {"0": self.model.backbone(images.tensors)}
        proposals, _ = self.model.rpn(images, feature_maps)
        (output,), _ = roi_heads(feature_maps, proposals, image_sizes)
        output = {name: values[:max_objects] for name, values in output.items()}

        height, width = image_sizes[0]
        regions = torch.cat([output["boxes"].new_tensor([[0, 0, width, height]]), output["boxes"]])
        features = roi_heads.box_head(roi_heads.box_roi_pool(feature_maps, [regions], image_sizes))
        padded_features = nn.functional.pad(features.cpu(), (0, 0, 0, 1 + max_objects - len(features)))
        (output,) = self.model.transform.postprocess([output], image_sizes, [rgb.shape[:2]])
        return _to_detections(output), padded_features

    def _to_tensor(self, rgb: UInt8Array) -> Tensor:
        return torch.tensor(rgb, device=self._device).permute(2, 0, 1) / 255


def _to_detections(output: dict[str, Tensor]) -> RoadUserDetections:
    label_ids = output["labels"].cpu().numpy() - 1
    return RoadUserDetections(output["boxes"].cpu().numpy(), output["scores"].cpu().numpy(), label_ids)
