"""Conversion between a detector and its two files: safetensors weights, and the card."""

import torch
from safetensors.torch import load, save

from streetrisk.inference.dino.config import STRIDE_LABELS
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.panorama.card import DetectorCard

# The authors give no threshold. Models trained with focal loss have low scores, and this one is usual for them.
STRIDE_THRESHOLD = 0.3


def serialise_model(model: Dino, card: DetectorCard) -> tuple[DetectorCard, bytes]:
    """Return `card` with its digest, and the content of the weights file."""
    weights = save({name: tensor.contiguous().cpu() for name, tensor in model.state_dict().items()})
    return card.attach_digest(weights), weights


def deserialise_model(card: DetectorCard, weights: bytes) -> Dino:
    """Verify the digest, and return the model on the CPU in evaluation mode."""
    card.verify_weights(weights)
    # The meta device allocates no values, so a tensor that the file lacks can't keep a random initialisation.
    with torch.device("meta"):
        model = Dino(card.config)
    model.load_state_dict(load(weights), assign=True)
    return model.requires_grad_(False).eval()


def build_stride_card(model: Dino, name: str) -> DetectorCard:
    """Build the card, without a digest, of a model that was read from a checkpoint of STRIDE's authors."""
    variant = "with its collision module for Bogotá" if model.config.collisions else "without a collision module"
    return DetectorCard(
        name,
        description=f"STRIDE's DINO detector, {variant}, imported from a checkpoint in its authors' format.",
        config=model.config,
        framing="strip",
        logit_labels=(None, *STRIDE_LABELS),
        thresholds=dict.fromkeys(STRIDE_LABELS, STRIDE_THRESHOLD),
        terms="Those under which the checkpoint was obtained. Its source is github.com/BCV-Uniandes/STRIDE.",
    )
