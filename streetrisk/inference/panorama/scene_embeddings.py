"""The embeddings of scene views: all that a scene collision module takes as input."""

import torch
from torch import Tensor

from streetrisk.arrays import Float32Array
from streetrisk.inference.dino.dinov2 import FEATURE_CHANNELS, load_pretrained_dinov2
from streetrisk.inference.dino.dinov2_adapter import Dinov2Backbone
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.runtime import autocast_bfloat16, normalise_images

# The detector's other queries are almost all background.
SCENE_QUERY_COUNT = 16
SCENE_VISUAL_CHANNELS = 3 * FEATURE_CHANNELS


@torch.no_grad()
def embed_scene_views(model: Dino, pixels: Tensor) -> tuple[Float32Array, Float32Array]:
    """Run a compact detector on uint8 `pixels` `[views, 3, H, W]`, which are on its device.

    Return the top-scoring queries `[views, SCENE_QUERY_COUNT, width]` and `[views, SCENE_VISUAL_CHANNELS]` features.
    """
    assert isinstance(model.backbone, Dinov2Backbone)
    images = normalise_images(pixels)
    with autocast_bfloat16(images.device):
        patches = load_pretrained_dinov2(images.device)(images)
        predictions, queries = model.decode(model.encode(model.backbone.adapt_features(images, patches)))
    ranking = predictions[-1].logits.amax(-1).topk(SCENE_QUERY_COUNT).indices
    top_queries = queries.take_along_dim(ranking[..., None], 1)
    return top_queries.float().cpu().numpy(), _pool_patches(patches.float()).cpu().numpy()


def _pool_patches(patches: Tensor) -> Tensor:
    """Return `[views, SCENE_VISUAL_CHANNELS]`: the mean of the upper half, that of the lower half, and the maximum."""
    upper, lower = patches.chunk(2, 2)
    return torch.cat([upper.mean((2, 3)), lower.mean((2, 3)), patches.amax((2, 3))], 1)
