"""Training of the CADP paper's DSA-LSTM on a detector's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from streetrisk.arrays import Float32Array
from streetrisk.inference.clips.card import ForecasterConfig
from streetrisk.inference.clips.forecasting.dsa_lstm import DsaLstm
from streetrisk.training.clips.anticipation import compute_exponential_loss, sample_windows
from streetrisk.training.clips.loop import ClipTrainingConfig, train_model

_EPOCH_COUNT = 40
_BATCH_SIZE = 10
_LEARNING_RATE = 3e-4
_WINDOWS_PER_CLIP = 2


@dataclass(frozen=True)
class AppearanceFeatures:
    features: NDArray[np.float16]
    """`[T, 1 + MAX_OBJECTS, F]`: the frame's features, then the objects', then zero padding."""
    accident_step: int | None


def train_appearance_forecaster(
    clips: Sequence[AppearanceFeatures], config: ForecasterConfig, effort: float, device: torch.device
) -> DsaLstm:
    """Train on `device`, and return the model on the CPU. `effort` scales the number of steps."""
    step_count = max(round(effort * _EPOCH_COUNT * _WINDOWS_PER_CLIP * len(clips) / _BATCH_SIZE), 1)
    training_config = ClipTrainingConfig(step_count, _BATCH_SIZE, _LEARNING_RATE)
    torch.manual_seed(training_config.seed)
    rng = np.random.default_rng(training_config.seed)
    model = DsaLstm(config).to(device)

    def pad_batch(sequences: list[Tensor]) -> Tensor:
        return pad_sequence(sequences, batch_first=True).to(device)

    def compute_batch_loss() -> Tensor:
        features: list[Tensor] = []
        times_to_accident_s: list[Tensor] = []
        while len(features) < training_config.batch_size:
            clip = clips[int(rng.integers(len(clips)))]
            for window in sample_windows(len(clip.features), clip.accident_step, config.rate_hz, rng):
                features.append(torch.tensor(clip.features[window.start : window.stop]))
                accident_step = torch.inf if window.accident_step is None else window.accident_step
                times_to_accident_s.append((accident_step - torch.arange(window.start, window.stop)) / config.rate_hz)
        mask = pad_batch([torch.ones(len(sequence)) for sequence in features])
        logits = _compute_logits(model, pad_batch(features))
        return compute_exponential_loss(logits, pad_batch(times_to_accident_s), mask)

    train_model(model, compute_batch_loss, training_config)
    return model.cpu()


@torch.inference_mode()
def predict_appearance_scores(model: DsaLstm, clip: AppearanceFeatures) -> Float32Array:
    return _compute_logits(model, torch.tensor(clip.features)[None])[0].sigmoid().numpy()


def _compute_logits(model: DsaLstm, features: Tensor) -> Tensor:
    frame_features = features[:, :, 0].float()
    object_features = features[:, :, 1:].float()
    logits: Tensor = model(frame_features, object_features, is_present=object_features.any(-1)).logits
    return logits
