"""The storage of detectors and clip scorers in the file store.

A model is two files under one prefix: `card.json`, and the weights, whose file name is the card's digest. Replacing
the card switches the model atomically, so a reader never pairs a card with another model's weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from streetrisk.errors import NotFoundError
from streetrisk.inference.card import CARD_FILE, WEIGHTS_FILE, Card
from streetrisk.service.context import Context


@dataclass(frozen=True)
class ModelFiles[CardType: Card]:
    """A model's card, and a reader for its weights, which are needed only if the model is not loaded yet."""

    card: CardType
    read_weights: Callable[[], bytes]


def has_stored_model(context: Context, prefix: str) -> bool:
    return context.files.exists(f"{prefix}/{CARD_FILE}")


def open_stored_model[CardType: Card](context: Context, card_type: type[CardType], prefix: str) -> ModelFiles[CardType]:
    """Read the card under `prefix`. Raise `NotFoundError` if there is none."""
    card = card_type.from_json(context.files.read(f"{prefix}/{CARD_FILE}"))

    def read_weights() -> bytes:
        try:
            return context.files.read(f"{prefix}/{card.digest}")
        except NotFoundError:
            # Existing stores also hold detectors whose weights have the fixed name.
            return context.files.read(f"{prefix}/{WEIGHTS_FILE}")

    return ModelFiles(card, read_weights)


def open_shipped_model[CardType: Card](card_type: type[CardType], directory: Path) -> ModelFiles[CardType]:
    card = card_type.from_json((directory / CARD_FILE).read_bytes())
    return ModelFiles(card, (directory / WEIGHTS_FILE).read_bytes)


def save_model(context: Context, prefix: str, card: Card, weights: bytes) -> None:
    """Store a model under `prefix`, and delete the one that it replaces."""
    # The write lock serialises writers, which would otherwise delete each other's weights.
    with context.database.write():
        context.files.write(f"{prefix}/{card.digest}", weights)
        context.files.write(f"{prefix}/{CARD_FILE}", card.to_json().encode())
        for name in set(context.files.list_names(prefix)) - {CARD_FILE, card.digest}:
            context.files.delete(f"{prefix}/{name}")


def delete_model(context: Context, prefix: str) -> None:
    with context.database.write():
        # The card goes first, so that no reader finds a current card without weights.
        context.files.delete(f"{prefix}/{CARD_FILE}")
        context.files.delete(prefix)


def load_model[CardType: Card, Model](
    context: Context,
    cache_slot: str,
    open_model: Callable[[], ModelFiles[CardType]],
    build_model: Callable[[CardType, bytes], Model],
) -> Model:
    """Return the model that `open_model` selects, from the context's cache if its version is loaded.

    If a writer replaces the model after its card was read, load the replacement.
    """

    def read_and_build(model_files: ModelFiles[CardType]) -> Model:
        return build_model(model_files.card, model_files.read_weights())

    model_files = open_model()
    while True:
        version = model_files.card.version
        try:
            return context.model_cache.get_or_load(cache_slot, version, partial(read_and_build, model_files))
        except NotFoundError:
            model_files = open_model()
            if model_files.card.version == version:
                raise
