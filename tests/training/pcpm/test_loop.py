import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from streetrisk.inference.dino.config import BOGOTA_2015_2021, CollisionConfig, CollisionDesign
from streetrisk.inference.dino.pcpm import CollisionModule
from streetrisk.training.pcpm.examples import Examples
from streetrisk.training.pcpm.loop import PAPER_TRAINING_CONFIG, PcpmTrainingConfig, predict_counts, train_module

GAMMA_SHAPE = 4


def make_examples(count=900):
    """Return examples and their true rates, which depend on an object count that both embeddings encode."""
    rng = np.random.default_rng(0)
    object_counts = rng.integers(0, 5, count)
    query_has_object = np.arange(8) < object_counts[:, None]
    queries = rng.normal(size=(count, 8, 16)) + 3 * query_has_object[..., None] * (np.arange(16) < 4)
    visual = 50 + 0.01 * (rng.normal(size=(count, 12)) + object_counts[:, None] * (np.arange(12) < 4))
    true_rates = np.exp(0.6 * object_counts)
    crash_counts = rng.poisson(true_rates * rng.gamma(GAMMA_SHAPE, 1 / GAMMA_SHAPE, count)).astype(float)
    lon_lat = rng.uniform(4, 4.1, (count, 2))
    return Examples(queries.astype(np.float16), visual, lon_lat, crash_counts), true_rates


def make_config(examples, **overrides):
    return replace(CollisionConfig(examples.compute_region(), max_count=None, years=1, rate_shape=1), **overrides)


@pytest.mark.parametrize(
    ("design", "expected_millions"),
    [("backbone", 0.54), ("linear", 0.11), ("attention", 0.44), ("attention_visual", 1.08)],
)
def test_parameter_count_matches_the_paper(design, expected_millions):
    module = CollisionModule(replace(BOGOTA_2015_2021, design=design), 256, 2048)
    parameter_count = sum(parameter.numel() for parameter in module.parameters())
    assert parameter_count / 1e6 == pytest.approx(expected_millions, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("design", get_args(CollisionDesign))
def test_training_recovers_the_rate_and_its_dispersion(design):
    examples, true_rates = make_examples()
    config = make_config(examples, design=design)
    module = train_module(config, examples[:600], PcpmTrainingConfig(), validation_examples=examples[600:750])
    predicted = predict_counts(module, examples[750:])
    assert np.corrcoef(np.log(predicted), np.log(true_rates[750:]))[0, 1] > 0.8
    assert 1.5 < module.config.rate_shape < 8


@pytest.mark.slow
def test_paper_configuration_lowers_the_squared_error():
    examples, _ = make_examples()
    # This small module needs a higher learning rate than the paper's.
    stage = replace(PAPER_TRAINING_CONFIG.full_stage, epochs=8, decay_after_epoch=6, learning_rate=3e-3)
    training_config = replace(PAPER_TRAINING_CONFIG, full_stage=stage)
    module = train_module(make_config(examples, max_count=200), examples[:600], training_config)
    test_counts = examples.counts[600:]
    assert np.mean((predict_counts(module, examples[600:]) - test_counts) ** 2) < 0.9 * test_counts.var()


def test_training_is_deterministic_and_preserves_the_random_state():
    examples, _ = make_examples(100)
    initial_state = torch.get_rng_state()
    first_module = train_module(make_config(examples), examples, PcpmTrainingConfig())
    second_module = train_module(make_config(examples), examples, PcpmTrainingConfig())
    assert np.array_equal(predict_counts(first_module, examples), predict_counts(second_module, examples))
    assert torch.equal(initial_state, torch.get_rng_state())


def test_loop_imports_with_only_torch_and_numpy():
    blocked_modules = ["scipy", "pandas", "pydantic", "PIL", "transformers", "torchvision"]
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules})); import streetrisk.training.pcpm.loop"
    subprocess.run([sys.executable, "-c", script], check=True)
