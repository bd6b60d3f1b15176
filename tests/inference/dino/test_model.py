import pytest
import torch

from streetrisk.inference.dino.config import DEFORMABLE_DETR, DinoConfig
from streetrisk.inference.dino.dinov2 import DINOV2_REPOSITORY
from streetrisk.inference.dino.model import Dino


@pytest.mark.parametrize(("config", "expected_millions"), [(DinoConfig(), 47), (DEFORMABLE_DETR, 40)])
def test_presets_have_the_parameter_counts_of_the_paper(config, expected_millions):
    with torch.device("meta"):
        model = Dino(config)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == expected_millions


@pytest.mark.slow
# transformers imports `kernels`, whose extension module gives this warning on Python 3.15.
@pytest.mark.filterwarnings("ignore:type builtins.* has multiple Py_tp_:DeprecationWarning")
@torch.no_grad()
def test_dinov2_encoder_matches_transformers(dinov2):
    from transformers import Dinov2Model

    images = torch.randn(1, 3, 112, 168, generator=torch.Generator().manual_seed(0))
    expected = Dinov2Model.from_pretrained(DINOV2_REPOSITORY)(images).last_hidden_state[:, 1:]
    last_block_features = dinov2(images)[:, 384:]
    torch.testing.assert_close(last_block_features.flatten(2).mT, expected, atol=2e-3, rtol=0)
