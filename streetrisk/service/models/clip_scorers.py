"""Selection and loading of the clip scorer: the shipped one, or one that a user has trained."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from streetrisk.errors import NotFoundError
from streetrisk.inference.clips.card import SHIPPED_SCORER_DIRECTORY, ClipCard
from streetrisk.service.context import Context
from streetrisk.service.models import storage as model_storage
from streetrisk.service.models.storage import ModelFiles

if TYPE_CHECKING:
    from streetrisk.inference.clips.scorer import ClipScorer

_MODEL_PREFIX = "clip-model"
_CACHE_SLOT = "clip_scorer"


def get_active_card(context: Context) -> ClipCard:
    return _open_active_model(context).card


def activate_model(context: Context, model_directory: Path | None) -> ClipCard:
    """Store and activate the output of `train forecaster`. If `model_directory` is None, revert to the shipped one."""
    if model_directory is None:
        model_storage.delete_model(context, _MODEL_PREFIX)
    else:
        card, weights = ClipCard.read_directory(model_directory)
        _build_scorer(context, card, weights)  # Rejects a model that workers could not load.
        model_storage.save_model(context, _MODEL_PREFIX, card, weights)
    return get_active_card(context)


def load_scorer(context: Context, model_directory: Path | None = None) -> ClipScorer:
    """Return the scorer in `model_directory`, or the active one. The context caches it."""
    if model_directory is None:
        open_model = partial(_open_active_model, context)
    else:
        open_model = partial(_open_model_directory, model_directory)
    return model_storage.load_model(context, _CACHE_SLOT, open_model, partial(_build_scorer, context))


def _open_active_model(context: Context) -> ModelFiles[ClipCard]:
    if model_storage.has_stored_model(context, _MODEL_PREFIX):
        with suppress(NotFoundError):  # Another process has just deleted it.
            return model_storage.open_stored_model(context, ClipCard, _MODEL_PREFIX)
    return model_storage.open_shipped_model(ClipCard, SHIPPED_SCORER_DIRECTORY)


def _open_model_directory(model_directory: Path) -> ModelFiles[ClipCard]:
    card, weights = ClipCard.read_directory(model_directory)
    return ModelFiles(card, lambda: weights)


def _build_scorer(context: Context, card: ClipCard, weights: bytes) -> ClipScorer:
    from streetrisk.inference.clips.model_files import deserialise_scorer
    from streetrisk.inference.runtime import select_device

    return deserialise_scorer(card, weights, select_device(context.settings.device))
