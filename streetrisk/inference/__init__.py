"""Torch models, with their pre- and post-processing."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streetrisk.inference.dino.model import Dino


def load_stride_checkpoint(path: str | PathLike[str]) -> "Dino":
    """Load a checkpoint in the format of STRIDE's authors, on the CPU and in evaluation mode.

    Called with normalised images `[B, 3, H, W]` and `lon_lat` `[B, 2]`, the model returns `.logits`, `.boxes` and
    `.collisions`.
    """
    # The API process reads model cards and image headers from this package, and must not import torch.
    from streetrisk.inference.dino.stride_checkpoint import read_checkpoint

    return read_checkpoint(path)
