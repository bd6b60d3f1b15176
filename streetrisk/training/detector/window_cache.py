"""An on-disk cache of training windows as tensors. Each window is composed when it is first requested."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.atomic_write import write_atomically
from streetrisk.inference.dino.dinov2 import load_pretrained_dinov2
from streetrisk.inference.panorama.views import WINDOW_PX
from streetrisk.inference.runtime import autocast_bfloat16, normalise_images
from streetrisk.training.detector.datasets import LABELS
from streetrisk.training.detector.synthesis.canvas import Window


@dataclass(frozen=True)
class WindowCache:
    directory: Path
    compose_window: Callable[[int], Window]
    store_features: bool
    """Whether to cache DINOv2's features too. A CPU reads them faster than it computes them; a GPU does not."""

    def load_window(self, index: int) -> dict[str, Tensor]:
        """Return the window's tensors. `pixels` and `features` are channels-last; `boxes` are relative cx, cy, w, h."""
        variant = "-features" if self.store_features else ""
        path = self.directory / f"{index:06}{variant}.safetensors"
        if not path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            tensors = {name: tensor.contiguous() for name, tensor in self._build_tensors(index).items()}
            with write_atomically(path) as temporary_path:
                save_file(tensors, temporary_path)
        return load_file(path)

    def _build_tensors(self, index: int) -> dict[str, Tensor]:
        window = self.compose_window(index)
        pixels = pil_to_tensor(window.image)
        tensors = {
            "pixels": pixels.permute(1, 2, 0),
            "boxes": box_convert(torch.from_numpy(window.boxes_xyxy) / WINDOW_PX, "xyxy", "cxcywh"),
            "label_ids": torch.from_numpy(window.label_ids),
            "exhaustive": torch.tensor([label in window.exhaustive_labels for label in LABELS]),
            "mask": torch.from_numpy(window.mask),
        }
        if self.store_features:
            with autocast_bfloat16(pixels.device):
                features = load_pretrained_dinov2(pixels.device)(normalise_images(pixels[None]))[0]
            tensors["features"] = features.permute(1, 2, 0).bfloat16()
        return tensors
