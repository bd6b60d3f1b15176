"""The training loop of a collision module. It needs only torch and NumPy."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.inference.dino.config import CollisionConfig, CollisionLoss
from streetrisk.inference.dino.pcpm import CollisionModule
from streetrisk.progress import ProgressCallback, ignore_progress
from streetrisk.training.pcpm.examples import Examples

if TYPE_CHECKING:
    from streetrisk.arrays import FloatArray  # That module imports SciPy.

_FEATURE_BATCH_SIZE = 32
_LEARNING_RATE_DECAY = 0.1
# The gamma shape is a single parameter that may start far from its optimum.
_SHAPE_LEARNING_RATE_FACTOR = 20
_MAX_GRADIENT_NORM = 1
_CPU = torch.device("cpu")

type _FeatureFunction = Callable[[Examples], Tensor]


@dataclass(frozen=True)
class StageConfig:
    """The optimiser settings of one training stage."""

    epochs: int
    batch_size: int
    learning_rate: float
    decay_after_epoch: int | None = None
    """The epoch after which the learning rate is divided by 10."""
    max_steps: int | None = None
    validation_interval_steps: int | None = None
    """Validation also runs at least once per epoch."""
    early_stopping_rounds: int | None = None
    """The stage ends after this many consecutive validations without improvement."""


@dataclass(frozen=True)
class PcpmTrainingConfig:
    """The training settings. The defaults suit a CPU, and the small, noisy counts of one city."""

    loss: CollisionLoss = "negative_binomial"
    head_stage: StageConfig | None = StageConfig(
        epochs=100,
        batch_size=128,
        learning_rate=1e-3,
        max_steps=2000,
        validation_interval_steps=10,
        early_stopping_rounds=12,
    )
    """Trains only the regressor, on standardised features that are computed once."""
    full_stage: StageConfig | None = StageConfig(
        epochs=10,
        batch_size=32,
        learning_rate=1e-4,
        max_steps=300,
        validation_interval_steps=50,
        early_stopping_rounds=2,
    )
    """Trains all layers, after `head_stage`."""
    weight_decay: float = 0.1
    dropout: float = 0.3
    visual_noise: float = 0
    """The deviation of Gaussian noise on the visual features in the full stage. It acts like a ridge penalty."""
    seed: int = 0


# Batches of 5 on each of four GPUs. The paper names SGD, and its authors' code uses AdamW.
PAPER_TRAINING_CONFIG = PcpmTrainingConfig(
    loss="squared_error",
    head_stage=None,
    full_stage=StageConfig(epochs=20, batch_size=20, learning_rate=1e-4, decay_after_epoch=15),
    weight_decay=1e-4,
    dropout=0,
)
# Only the regressor of a pretrained module is trained, since one area has few crashes.
FINE_TUNING_CONFIG = PcpmTrainingConfig(
    head_stage=StageConfig(
        epochs=100,
        batch_size=128,
        learning_rate=3e-4,
        max_steps=2000,
        validation_interval_steps=10,
        early_stopping_rounds=12,
    ),
    full_stage=None,
)


def train_module(
    config: CollisionConfig,
    examples: Examples,
    training_config: PcpmTrainingConfig,
    *,
    validation_examples: Examples | None = None,
    initial_module: CollisionModule | None = None,
    device: torch.device = _CPU,
    progress: ProgressCallback = ignore_progress,
) -> CollisionModule:
    """Train a module. The negative binomial loss also fits its `config.rate_shape`.

    With `validation_examples`, which must be a subset of the same arrays as `examples`, each stage ends with the
    weights that had the lowest validation loss. `initial_module` gives the initial weights, at the examples' level.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(training_config.seed)
        module = CollisionModule(config, examples.queries.shape[2], examples.visual.shape[1])
        model = _ModelWithLoss(module, training_config, examples).to(device)
        if initial_module:
            module.load_state_dict(initial_module.state_dict())
            match_level(module, examples)
        if training_config.head_stage:
            cached_features = torch.zeros(len(examples.counts), len(model.feature_mean), device=device)
            with torch.no_grad():
                for subset in filter(None, (examples, validation_examples)):
                    cached_features[subset.row_indices] = _compute_features(module, subset)
            model.fit_standardisation(cached_features[examples.row_indices], keep_output=initial_module is not None)

            def get_cached_features(batch: Examples) -> Tensor:
                return cached_features[batch.row_indices]

            _run_stage(
                model, training_config.head_stage, get_cached_features, examples, validation_examples, ignore_progress
            )
        if training_config.full_stage:
            compute_features = partial(_compute_features, module, visual_noise=training_config.visual_noise)
            _run_stage(model, training_config.full_stage, compute_features, examples, validation_examples, progress)
    return model.export_module()


def predict_counts(module: CollisionModule, examples: Examples) -> FloatArray:
    """Return the expected crashes of each example in `module.config.years` years."""
    with torch.no_grad():
        features = _compute_features(module.eval(), examples)
        return module.predict_counts(features).double().cpu().numpy()


@torch.no_grad()
def match_level(module: CollisionModule, examples: Examples) -> None:
    """Scale a module with an exponential output so that it predicts the total of `examples`."""
    counts, weights = examples.get_counts_and_weights()
    ratio = max(counts @ weights, 1e-3) / (predict_counts(module, examples) @ weights)
    cast(nn.Linear, module.regressor.layers[-1]).bias.add_(math.log(ratio))


def _compute_features(module: CollisionModule, examples: Examples, visual_noise: float = 0) -> Tensor:
    """Return the regressor's inputs, `[len(examples), feature_count]`."""
    device = next(module.parameters()).device
    batches = []
    for start in range(0, len(examples), _FEATURE_BATCH_SIZE):
        rows = examples.row_indices[start : start + _FEATURE_BATCH_SIZE]
        queries = torch.as_tensor(examples.queries[rows, : module.config.queries], device=device)
        visual = torch.as_tensor(examples.visual[rows], device=device)
        if visual_noise and module.training:
            visual = visual + visual_noise * torch.randn_like(visual)
        lon_lat = torch.as_tensor(examples.lon_lat[rows], device=device)
        batches.append(module.build_features(queries.float(), visual.float(), lon_lat))
    return torch.cat(batches)


class _ModelWithLoss(nn.Module):
    """A collision module with its loss, feature standardisation and dropout."""

    def __init__(self, module: CollisionModule, training_config: PcpmTrainingConfig, examples: Examples) -> None:
        super().__init__()
        self.module = module
        self.training_config = training_config
        self.log_shape = nn.Parameter(torch.zeros(()))
        self.input_layer = cast(nn.Linear, module.regressor.layers[0])
        self.feature_mean = nn.Buffer(torch.zeros(self.input_layer.in_features))
        self.feature_std = nn.Buffer(torch.ones(self.input_layer.in_features))
        counts, weights = examples.get_counts_and_weights()
        self.mean_weight = float(weights.mean())

        # The module starts as the constant baseline, so any deviation from it is learnt.
        mean_count = max(float(np.average(counts, weights=weights)), 1e-3)
        max_count = module.config.max_count
        count_or_odds = mean_count if max_count is None else mean_count / max(max_count - mean_count, 1e-3)
        output_layer = cast(nn.Linear, module.regressor.layers[-1])
        nn.init.zeros_(output_layer.weight)
        nn.init.constant_(output_layer.bias, math.log(count_or_odds))

    @torch.no_grad()
    def fit_standardisation(self, features: Tensor, *, keep_output: bool) -> None:
        """Standardise with the statistics of `features`: averaged embeddings vary little relative to their mean.

        With `keep_output`, the regressor's first layer compensates, so that predictions are unchanged.
        """
        self.feature_mean.copy_(features.mean(0))
        self.feature_std.copy_(features.std(0, correction=0).clamp(min=1e-3))
        if keep_output:
            self.input_layer.bias.add_(self.input_layer.weight @ self.feature_mean)
            self.input_layer.weight.mul_(self.feature_std)

    def forward(self, features: Tensor, examples: Examples) -> Tensor:
        """Return the weighted mean loss of `examples`."""
        features = (features - self.feature_mean) / self.feature_std
        features = functional.dropout(features, self.training_config.dropout, self.training)
        predicted = self.module.predict_counts(features).clamp(min=1e-6)
        counts, weights = (torch.as_tensor(values).to(predicted) for values in examples.get_counts_and_weights())
        if self.training_config.loss == "squared_error":
            losses = ((predicted - counts) / (self.module.config.max_count or 1)) ** 2
        else:
            distribution = torch.distributions.NegativeBinomial(
                self.log_shape.exp(), logits=predicted.log() - self.log_shape, validate_args=False
            )
            losses = -distribution.log_prob(counts)
        return (losses * weights).mean() / self.mean_weight

    @torch.no_grad()
    def export_module(self) -> CollisionModule:
        """Fold the standardisation into the regressor's first layer, which restores the paper's architecture."""
        self.input_layer.weight.div_(self.feature_std)
        self.input_layer.bias.sub_(self.input_layer.weight @ self.feature_mean)
        if self.training_config.loss == "negative_binomial":
            self.module.config = replace(self.module.config, rate_shape=float(self.log_shape.exp()))
        return self.module.requires_grad_(False).eval()


class _EarlyStopping:
    """A tracker of the weights with the lowest validation loss, the initial weights included."""

    def __init__(self, model: _ModelWithLoss, get_features: _FeatureFunction, validation_examples: Examples) -> None:
        self._model = model
        self._get_features = get_features
        self._examples = validation_examples
        self._best_loss = math.inf
        self.best_state = model.state_dict()
        self.rounds_without_improvement = 0
        self.evaluate_model()

    @torch.no_grad()
    def evaluate_model(self) -> None:
        self._model.eval()
        loss = float(self._model(self._get_features(self._examples), self._examples))
        if loss < self._best_loss:
            self._best_loss = loss
            self.best_state = copy.deepcopy(self._model.state_dict())
            self.rounds_without_improvement = 0
        else:
            self.rounds_without_improvement += 1


def _run_stage(
    model: _ModelWithLoss,
    stage: StageConfig,
    get_features: _FeatureFunction,
    examples: Examples,
    validation_examples: Examples | None,
    progress: ProgressCallback,
) -> None:
    steps_per_epoch = math.ceil(len(examples) / stage.batch_size)
    step_count = stage.epochs * steps_per_epoch
    if stage.max_steps:
        step_count = min(step_count, stage.max_steps)
    validation_interval = min(stage.validation_interval_steps or steps_per_epoch, steps_per_epoch)

    optimiser = _create_optimiser(model, stage.learning_rate)
    decay_steps = [] if stage.decay_after_epoch is None else [stage.decay_after_epoch * steps_per_epoch]
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimiser, decay_steps, gamma=_LEARNING_RATE_DECAY)
    early_stopping = _EarlyStopping(model, get_features, validation_examples) if validation_examples else None

    batches = islice(_iter_shuffled_batches(examples, stage.batch_size), step_count)
    for step, batch in enumerate(batches, start=1):
        model.train()
        optimiser.zero_grad()
        model(get_features(batch), batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
        optimiser.step()
        scheduler.step()
        if step % validation_interval == 0 or step == step_count:
            progress("Training the collision module", step / step_count)
            if early_stopping:
                early_stopping.evaluate_model()
                if early_stopping.rounds_without_improvement == stage.early_stopping_rounds:
                    break
    if early_stopping:
        model.load_state_dict(early_stopping.best_state)


def _create_optimiser(model: _ModelWithLoss, learning_rate: float) -> torch.optim.AdamW:
    parameter_groups: list[dict[str, Any]] = [
        {"params": model.module.parameters()},
        {"params": [model.log_shape], "weight_decay": 0, "lr": learning_rate * _SHAPE_LEARNING_RATE_FACTOR},
    ]
    weight_decay = model.training_config.weight_decay
    return torch.optim.AdamW(parameter_groups, lr=learning_rate, weight_decay=weight_decay, fused=True)


def _iter_shuffled_batches(examples: Examples, batch_size: int) -> Iterator[Examples]:
    """Yield batches indefinitely, with a new order in each epoch."""
    while True:
        shuffled = examples[torch.randperm(len(examples)).numpy()]
        for start in range(0, len(examples), batch_size):
            yield shuffled[start : start + batch_size]
