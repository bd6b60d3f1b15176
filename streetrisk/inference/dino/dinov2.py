"""The frozen DINOv2-small image encoder.

It runs the pretrained weights directly, because importing `transformers` takes longer than scoring a panorama.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.inference.dino.layers import Linear
from streetrisk.inference.hub import load_pretrained_weights

DINOV2_REPOSITORY = "facebook/dinov2-small"
# The shipped detector was trained on the features of exactly this revision.
_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_PATCH_PX = 14
_WIDTH = 384
_HEAD_COUNT = 6
_BLOCK_COUNT = 12
_PRETRAINED_GRID_SIZE = 37
# The last block's features classify an object best, and an earlier block's locate its edges better.
_OUTPUT_DEPTHS = (8, 12)
FEATURE_CHANNELS = _WIDTH * len(_OUTPUT_DEPTHS)


class _TransformerBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(_WIDTH, eps=1e-6)
        self.norm2 = nn.LayerNorm(_WIDTH, eps=1e-6)
        self.qkv = Linear(_WIDTH, 3 * _WIDTH)
        self.project = Linear(_WIDTH, _WIDTH)
        self.fc1 = Linear(_WIDTH, 4 * _WIDTH)
        self.fc2 = Linear(4 * _WIDTH, _WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(-1, (3, _HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        if query.is_cpu and query.dtype == torch.bfloat16:
            # The fused CPU kernel doesn't use the processor's bfloat16 instructions, and takes three times as long.
            attended = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
        else:
            attended = functional.scaled_dot_product_attention(query, key, value)
        tokens += self.project(attended.transpose(1, 2).flatten(2))
        tokens += self.fc2(functional.gelu(self.fc1(self.norm2(tokens))))
        return tokens


class Dinov2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, _WIDTH, _PATCH_PX, _PATCH_PX)
        self.class_token = nn.Parameter(torch.empty(1, 1, _WIDTH))
        self.positions = nn.Parameter(torch.empty(1, _WIDTH, _PRETRAINED_GRID_SIZE, _PRETRAINED_GRID_SIZE))
        self.blocks = nn.ModuleList(_TransformerBlock() for _ in range(_BLOCK_COUNT))
        self.norm = nn.LayerNorm(_WIDTH, eps=1e-6)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """Map normalised images `[B, 3, H, W]` to features `[B, 768, H / 14, W / 14]`."""
        patches = self.patches(images)
        grid_shape = patches.shape[2:]
        patches = patches + functional.interpolate(self.positions, grid_shape, mode="bicubic")
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), patches.flatten(2).transpose(1, 2)], 1)
        outputs = []
        for depth, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if depth in _OUTPUT_DEPTHS:
                outputs.append(self.norm(tokens[:, 1:]))
        return torch.cat(outputs, -1).view(len(images), *grid_shape, -1).permute(0, 3, 1, 2)


@cache
def load_pretrained_dinov2(device: torch.device) -> Dinov2:
    """Load the encoder once for each device, from the Hugging Face cache or else the Hub."""
    with torch.device("meta"):
        model = Dinov2()
    model.load_state_dict(_convert_state_dict(load_pretrained_weights(DINOV2_REPOSITORY, _REVISION)), assign=True)
    return model.requires_grad_(False).eval().to(device)


def _convert_state_dict(source: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert a state dict in the layout of `transformers` to that of `Dinov2`."""
    positions = source["embeddings.position_embeddings"]
    grid_shape = (_PRETRAINED_GRID_SIZE, _PRETRAINED_GRID_SIZE)
    target = {
        "class_token": source["embeddings.cls_token"] + positions[:, :1],
        "positions": positions[:, 1:].unflatten(1, grid_shape).permute(0, 3, 1, 2),
    }
    for suffix in ("weight", "bias"):
        target[f"patches.{suffix}"] = source[f"embeddings.patch_embeddings.projection.{suffix}"]
        target[f"norm.{suffix}"] = source[f"layernorm.{suffix}"]
        for index in range(_BLOCK_COUNT):
            for name, tensor in _convert_block(source, f"encoder.layer.{index}", suffix).items():
                target[f"blocks.{index}.{name}.{suffix}"] = tensor
    return target


def _convert_block(source: dict[str, Tensor], prefix: str, suffix: str) -> dict[str, Tensor]:
    """Return the `suffix` tensor, weight or bias, of each layer of one block.

    Query, key and value are concatenated, and each LayerScale is folded into the projection before it.
    """

    def get_tensor(name: str) -> Tensor:
        return source[f"{prefix}.{name}.{suffix}"]

    def fold_scale(name: str, scale_name: str) -> Tensor:
        scale = source[f"{prefix}.{scale_name}.lambda1"]
        return get_tensor(name) * (scale[:, None] if suffix == "weight" else scale)

    return {
        "qkv": torch.cat([get_tensor(f"attention.attention.{name}") for name in ("query", "key", "value")]),
        "norm1": get_tensor("norm1"),
        "norm2": get_tensor("norm2"),
        "fc1": get_tensor("mlp.fc1"),
        "project": fold_scale("attention.output.dense", "layer_scale1"),
        "fc2": fold_scale("mlp.fc2", "layer_scale2"),
    }
