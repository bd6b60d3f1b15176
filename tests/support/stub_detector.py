"""A detector with random weights and a one-layer backbone. Its output is meaningless, but it runs in milliseconds.

Run as a module, this is the `streetrisk` command with that backbone.
"""

from dataclasses import replace
from unittest.mock import patch

import torch
from torch import nn

from streetrisk.cli.main import main
from streetrisk.inference.dino.config import LEVEL_COUNT, DinoConfig
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.dino.pyramid import FeaturePyramid
from streetrisk.inference.panorama.model_files import build_stride_card, serialise_model


class StubBackbone(nn.Module):
    visual_channels = 32

    def __init__(self, width):
        super().__init__()
        self.patches = nn.Conv2d(3, width, kernel_size=8, stride=8)

    def forward(self, images):
        features = self.patches(images)
        return FeaturePyramid.from_levels([features] * LEVEL_COUNT, features)


def patch_backbone():
    return patch("streetrisk.inference.dino.model.ResNetBackbone", StubBackbone)


def write_stub_detector(directory, seed=0):
    config = DinoConfig(width=32, feedforward=32, encoder_layers=0, decoder_layers=1, queries=8, strip_rows=32)
    with patch_backbone(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = Dino(config)
    card = replace(build_stride_card(model, "stub"), thresholds={"crosswalk": 0.9})
    card, weights = serialise_model(model, card)
    card.write_directory(directory, weights)
    return directory


if __name__ == "__main__":
    with patch_backbone():
        main()
