"""The dynamic-spatial-attention LSTM (Chan et al., 2016), which outputs one accident logit per frame."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from streetrisk.inference.clips.card import ForecasterConfig

LstmState = tuple[Tensor, Tensor]
"""The hidden state and the cell state."""

# Finite, because −∞ would make the softmax of a frame with no objects NaN.
_ABSENT_LOGIT = -1e9


class Forecast(NamedTuple):
    logits: Tensor
    """`[B, T]`."""
    attention: Tensor
    """`[B, T, K]`. It sums to 1 over the objects that are present."""
    state: LstmState


class DsaLstm(nn.Module):
    def __init__(self, config: ForecasterConfig) -> None:
        super().__init__()
        width = config.embedding
        self.embed_frame = nn.Linear(config.frame_features, width)
        self.embed_object = nn.Linear(config.object_features, width)
        self.key = nn.Linear(width, width)
        self.query = nn.Linear(config.hidden, width, bias=False)
        self.affinity = nn.Linear(width, 1, bias=False)
        self.cell = nn.LSTMCell(2 * width, config.hidden)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(config.hidden, 1))

    def forward(
        self, frame_features: Tensor, object_features: Tensor, is_present: Tensor, state: LstmState | None = None
    ) -> Forecast:
        """Score `frame_features` `[B, T, F]` and `object_features` `[B, T, K, O]`. `is_present` is `[B, T, K]`."""
        frame_embeddings = self.embed_frame(frame_features)
        object_embeddings = self.embed_object(object_features)
        object_keys = self.key(object_embeddings)
        attention_masks = torch.where(is_present, 0.0, _ABSENT_LOGIT)
        if state is None:
            zeros = frame_embeddings.new_zeros(len(frame_embeddings), self.cell.hidden_size)
            state = (zeros, zeros)
        hidden_state, cell_state = state

        hidden_states = []
        attention = []
        sequences = (frame_embeddings, object_embeddings, object_keys, attention_masks, is_present)
        steps = zip(*(sequence.unbind(1) for sequence in sequences), strict=True)
        for frame, objects, keys, attention_mask, presence_mask in steps:
            affinities = self.affinity((keys + self.query(hidden_state)[:, None]).tanh())[..., 0]
            weights = (affinities + attention_mask).softmax(-1) * presence_mask
            attended = (weights[..., None] * objects).sum(1)
            hidden_state, cell_state = self.cell(torch.cat([frame, attended], -1), (hidden_state, cell_state))
            hidden_states.append(hidden_state)
            attention.append(weights)
        logits = self.head(torch.stack(hidden_states, 1))[..., 0]
        return Forecast(logits, torch.stack(attention, 1), (hidden_state, cell_state))
