"""A reader for the checkpoints that STRIDE's authors publish."""

import argparse
import pickle
import re
from os import PathLike

import torch
from torch import Tensor

from streetrisk.errors import InvalidInputError
from streetrisk.inference.dino.config import BOGOTA_2015_2021, DinoConfig
from streetrisk.inference.dino.model import Dino

# Key prefixes in a checkpoint, and their replacements. The first match applies. None drops an alias of a shared head.
_KEY_RENAMES: tuple[tuple[str, str | None], ...] = (
    (r"backbone\.0\.body\.", "backbone."),
    (r"input_proj\.", "backbone.input_proj."),
    (r"transformer\.level_embed", "encoder.level_embed"),
    (r"transformer\.decoder\.bbox_embed\.0\.", "decoder.box_head."),
    (r"transformer\.decoder\.class_embed\.0\.", "decoder.class_head."),
    (r"(transformer\.decoder\.)?(bbox|class)_embed\.", None),
    (r"transformer\.tgt_embed\.", "query_content."),
    (r"transformer\.enc_output\.", "selection.project."),
    (r"transformer\.enc_output_norm\.", "selection.norm."),
    (r"transformer\.enc_out_bbox_embed\.", "selection.box_head."),
    (r"transformer\.enc_out_class_embed\.", "selection.class_head."),
    (r"transformer\.", ""),
    (r"label_enc\.", "label_content."),
    (r"reg_transformer\.layers\.0\.", "collision_module.attention."),
    (r"backbone\.0\.reg_conv\.0\.", "collision_module.visual."),
    (r"regressor\.0\.", "collision_module.regressor.layers.0."),
    (r"regressor\.2\.", "collision_module.regressor.layers.1."),
    (r"regressor\.4\.", "collision_module.regressor.layers.2."),
)


def read_checkpoint(path: str | PathLike[str]) -> Dino:
    """Load the model on the CPU, in evaluation mode. No code in the file is executed."""
    state = {key: tensor for source_key, tensor in _read_tensors(path).items() if (key := _rename_key(source_key))}
    # The authors' backbone always has `reg_conv`, so that tensor alone does not indicate a trained module.
    has_collision_module = any(key.startswith("collision_module.") and ".visual." not in key for key in state)
    if not has_collision_module:
        state = {key: tensor for key, tensor in state.items() if not key.startswith("collision_module.")}
    elif (conv_weight := state.get("collision_module.visual.weight")) is not None:
        state["collision_module.visual.weight"] = conv_weight.flatten(1)
    model = Dino(DinoConfig(collisions=BOGOTA_2015_2021 if has_collision_module else None))
    _validate_state_dict(state, model.state_dict(), path)
    model.load_state_dict(state)
    return model.requires_grad_(False).eval()


def _read_tensors(path: str | PathLike[str]) -> dict[str, Tensor]:
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            checkpoint = torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError) as error:
        raise InvalidInputError(
            f"{path} is not a complete PyTorch checkpoint, or contains objects other than tensors and settings, which "
            "are never loaded. Download the authors' file again.",
            code="invalid_checkpoint",
        ) from error
    tensors = checkpoint.get("model") if isinstance(checkpoint, dict) else None
    if not isinstance(tensors, dict) or not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
        raise InvalidInputError(
            f"{path} is not a STRIDE checkpoint: it has no `model` entry of tensors.", code="invalid_checkpoint"
        )
    return {str(key).removeprefix("module."): tensor for key, tensor in tensors.items()}


def _rename_key(key: str) -> str | None:
    for pattern, replacement in _KEY_RENAMES:
        if match := re.match(pattern, key):
            return None if replacement is None else replacement + key[match.end() :]
    return key


def _validate_state_dict(actual: dict[str, Tensor], expected: dict[str, Tensor], path: str | PathLike[str]) -> None:
    keys_by_problem = {
        "missing": expected.keys() - actual.keys(),
        "unknown": actual.keys() - expected.keys(),
        "of another shape": {
            key for key in actual.keys() & expected.keys() if actual[key].shape != expected[key].shape
        },
        "not finite": {key for key, tensor in actual.items() if not tensor.isfinite().all()},
    }
    if problems := [
        f"{len(keys)} {problem} (such as {min(keys)})" for problem, keys in keys_by_problem.items() if keys
    ]:
        raise InvalidInputError(
            f"{path} is not STRIDE's 4-scale ResNet-50 DINO. Mismatched tensors: {'; '.join(problems)}.",
            code="invalid_checkpoint",
        )
