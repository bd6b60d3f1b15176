"""DETR (Carion et al., 2020) with its published COCO weights.

This implementation folds the batch norms and avoids importing `transformers`, so that it starts quickly and keeps up
with a video on a CPU.
"""

import math
from itertools import pairwise

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models import ResNet

from streetrisk.arrays import UInt8Array
from streetrisk.inference.clips.detection.quantized_resnet import QuantizedResNet
from streetrisk.inference.clips.detection.road_users import LABELS, RoadUserDetections
from streetrisk.inference.hub import load_pretrained_weights
from streetrisk.inference.runtime import autocast_bfloat16, normalise_images

DETR_REPOSITORY = "facebook/detr-resnet-50"
# The shipped forecaster and the quantized ResNet's activation ranges are fitted to exactly these weights.
_REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
_COCO_CLASS_IDS = {"person": [1], "car": [3], "bus": [6, 7], "two_wheeler": [2, 4], "three_wheeler": [], "other": [8]}
_BACKBONE_PREFIX = "model.backbone.conv_encoder.model."
_MODEL_WIDTH = 256
_HEAD_COUNT = 8
_LAYER_COUNT = 6
_MIN_SCORE = 0.3


class Detr:
    """The DETR network, for inference only. It selects its own precision, so it needs no autocast."""

    def __init__(self, weights: dict[str, Tensor], device: torch.device, *, quantize: bool = True) -> None:
        """If `quantize`, run the backbone in int8 on an x86 CPU. Its ranges are calibrated on traffic cameras."""
        with autocast_bfloat16(device):
            reduced_dtype = torch.bfloat16 if torch.is_autocast_enabled(device.type) else torch.float32
        is_quantized = quantize and device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        self._input_dtype = torch.float32 if is_quantized else reduced_dtype
        resnet = _build_resnet(weights).to(device, self._input_dtype, memory_format=torch.channels_last)
        # The last two children are the classifier's pooling and linear layers.
        self._backbone = QuantizedResNet(resnet) if is_quantized else nn.Sequential(*list(resnet.children())[:-2])
        self._weights = {}
        for key, tensor in weights.items():
            if not key.startswith(_BACKBONE_PREFIX):
                # Box coordinates need more than bfloat16's eight bits, so only the transformer layers are reduced.
                is_reduced = key.startswith(("model.encoder.layers.", "model.decoder.layers."))
                dtype = reduced_dtype if is_reduced else tensor.dtype
                self._weights[key.removeprefix("model.")] = tensor.to(device, dtype)

    def __call__(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return COCO logits `[100, 92]` and relative cxcywh boxes `[100, 4]` for a normalised image `[3, H, W]`."""
        features = self._backbone(image[None].to(self._input_dtype, memory_format=torch.channels_last))[0]
        position_encoding = _build_position_encoding(*features.shape[1:]).to(image.device)
        memory = self._run_encoder(self._apply_linear("input_projection", features.flatten(1).T), position_encoding)
        objects = self._run_decoder(memory, position_encoding)
        hidden = self._apply_linear("bbox_predictor.layers.0", objects).relu()
        hidden = self._apply_linear("bbox_predictor.layers.1", hidden).relu()
        boxes = self._apply_linear("bbox_predictor.layers.2", hidden).sigmoid()
        return self._apply_linear("class_labels_classifier", objects), boxes

    def _run_encoder(self, tokens: Tensor, position_encoding: Tensor) -> Tensor:
        for index in range(_LAYER_COUNT):
            layer = f"encoder.layers.{index}"
            queries = tokens + position_encoding
            tokens = self._apply_attention(f"{layer}.self_attn", tokens, queries, queries, tokens)
            tokens = self._apply_feed_forward(layer, tokens)
        return tokens

    def _run_decoder(self, memory: Tensor, position_encoding: Tensor) -> Tensor:
        query_embeddings = self._weights["query_position_embeddings.weight"]
        memory_keys = memory + position_encoding
        objects = torch.zeros_like(query_embeddings)
        for index in range(_LAYER_COUNT):
            layer = f"decoder.layers.{index}"
            queries = objects + query_embeddings
            objects = self._apply_attention(f"{layer}.self_attn", objects, queries, queries, objects)
            queries = objects + query_embeddings
            objects = self._apply_attention(f"{layer}.encoder_attn", objects, queries, memory_keys, memory)
            objects = self._apply_feed_forward(layer, objects)
        return self._apply_layer_norm("decoder.layernorm", objects)

    def _apply_attention(self, name: str, residual: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        attended = functional.scaled_dot_product_attention(
            self._project_to_heads(f"{name}.q_proj", queries),
            self._project_to_heads(f"{name}.k_proj", keys),
            self._project_to_heads(f"{name}.v_proj", values),
        )
        output = self._apply_linear(f"{name}.out_proj", attended[0].transpose(0, 1).flatten(1))
        return self._apply_layer_norm(f"{name}_layer_norm", residual + output)

    def _project_to_heads(self, name: str, tokens: Tensor) -> Tensor:
        """Project `[N, width]` to `[1, heads, N, width / heads]`."""
        return self._apply_linear(name, tokens).view(1, len(tokens), _HEAD_COUNT, -1).transpose(1, 2)

    def _apply_feed_forward(self, layer: str, tokens: Tensor) -> Tensor:
        hidden = self._apply_linear(f"{layer}.fc1", tokens).relu_()
        return self._apply_layer_norm(f"{layer}.final_layer_norm", tokens + self._apply_linear(f"{layer}.fc2", hidden))

    def _apply_linear(self, name: str, tokens: Tensor) -> Tensor:
        weight = self._weights[f"{name}.weight"].flatten(1)
        return functional.linear(tokens.to(weight.dtype), weight, self._weights[f"{name}.bias"])

    def _apply_layer_norm(self, name: str, tokens: Tensor) -> Tensor:
        weight = self._weights[f"{name}.weight"].float()
        bias = self._weights[f"{name}.bias"].float()
        return functional.layer_norm(tokens.float(), (_MODEL_WIDTH,), weight, bias)


def load_pretrained_detr(device: torch.device, *, quantize: bool = True) -> Detr:
    """Load the pinned revision of the COCO weights, which are downloaded on first use."""
    return Detr(load_pretrained_weights(DETR_REPOSITORY, _REVISION), device, quantize=quantize)


class DetrDetector:
    """A road-user detector that maps DETR's COCO classes to `LABELS`."""

    def __init__(self, device: torch.device) -> None:
        self._model = load_pretrained_detr(device)
        self._device = device

    @torch.inference_mode()
    def detect_road_users(self, rgb: UInt8Array) -> RoadUserDetections:
        image = normalise_images(torch.tensor(rgb, device=self._device).permute(2, 0, 1))
        logits, boxes_cxcywh = self._model(image)
        coco_probabilities = logits.softmax(-1).cpu()
        probabilities = torch.stack([coco_probabilities[:, _COCO_CLASS_IDS[label]].sum(1) for label in LABELS], 1)
        height, width = rgb.shape[:2]
        boxes_xyxy = torchvision.ops.box_convert(boxes_cxcywh.cpu(), "cxcywh", "xyxy").clamp(0, 1)
        boxes_xyxy *= torch.tensor([width, height, width, height])
        # A van that scores 0.5 as a car and 0.5 as a truck is certainly a road user, so the probabilities are summed.
        scores = probabilities.sum(1)
        detections = RoadUserDetections(boxes_xyxy.numpy(), scores.numpy(), probabilities.argmax(1).numpy())
        return detections.suppress_duplicates(_MIN_SCORE)


def _build_resnet(weights: dict[str, Tensor]) -> ResNet:
    """Build the ResNet-50 backbone from DETR's `weights`, with its batch norms folded."""
    with torch.device("meta"):
        resnet = torchvision.models.resnet50()
    resnet.fc = nn.Identity()
    # DETR's frozen batch norms have no batch counters.
    state_dict = {key: torch.tensor(0) for key in resnet.state_dict() if key.endswith("num_batches_tracked")}
    for key, tensor in weights.items():
        if key.startswith(_BACKBONE_PREFIX):
            state_dict[key.removeprefix(_BACKBONE_PREFIX)] = tensor
    resnet.load_state_dict(state_dict, assign=True)
    _fold_batch_norms(resnet.eval().requires_grad_(False))
    return resnet


def _fold_batch_norms(module: nn.Module) -> None:
    for (name, child), (next_name, next_child) in pairwise(list(module.named_children())):
        if isinstance(child, nn.Conv2d) and isinstance(next_child, nn.BatchNorm2d):
            setattr(module, name, fuse_conv_bn_eval(child, next_child))
            setattr(module, next_name, nn.Identity())
    for child in module.children():
        _fold_batch_norms(child)


def _build_position_encoding(row_count: int, column_count: int) -> Tensor:
    """Return the sine position encoding `[row_count * column_count, width]` of a feature map, in row-major order."""
    frequency_count = _MODEL_WIDTH // 4
    periods = 10_000 ** (torch.arange(frequency_count) / frequency_count)

    def encode_axis(length: int) -> Tensor:
        angles = torch.arange(1, length + 1)[:, None] / length * 2 * math.pi / periods
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    row_encoding = encode_axis(row_count).repeat_interleave(column_count, 0)
    column_encoding = encode_axis(column_count).repeat(row_count, 1)
    return torch.cat([row_encoding, column_encoding], 1)
