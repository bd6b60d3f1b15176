"""The base class of model cards, and the directory format that holds a card with its weights. It needs no torch."""

import hashlib
import json
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from streetrisk.errors import InvalidInputError, UnavailableError

CARD_FILE = "card.json"
WEIGHTS_FILE = "model.safetensors"
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class Card(ABC):
    """The metadata of a model. Field names are the keys of `card.json`."""

    name: str
    description: str
    terms: str
    """The licence terms of the weights."""
    _: KW_ONLY
    digest: str = ""
    """A hash of the weights and of the settings that affect the model's output."""
    data: list[dict[str, str]] = field(default_factory=list)
    """The data sets and pretrained models that it was built from."""
    measured: dict[str, Any] = field(default_factory=dict)
    """Evaluation results."""

    @property
    def version(self) -> str:
        return f"{self.name}@{self.digest}"

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n"

    @classmethod
    @abstractmethod
    def from_json(cls, text: str | bytes) -> Self: ...

    @abstractmethod
    def format_digest_settings(self) -> str:
        """Return the settings that affect the model's output, as the text that is hashed after the weights.

        Stored digests depend on this text, so it must not change, nor be derived from a class or field name.
        """

    def compute_digest(self, weights: bytes) -> str:
        digest = hashlib.sha256(weights)
        digest.update(self.format_digest_settings().encode())
        return digest.hexdigest()[:_DIGEST_LENGTH]

    def attach_digest(self, weights: bytes) -> Self:
        """Return a copy of the card whose `digest` is that of its settings and `weights`."""
        return replace(self, digest=self.compute_digest(weights))

    def verify_weights(self, weights: bytes) -> None:
        """Raise `UnavailableError` if `weights` or the card's settings have changed since `digest` was computed."""
        actual_digest = self.compute_digest(weights)
        if actual_digest != self.digest:
            raise UnavailableError(
                f"The files of model {self.name} don't match its card: their digest is {actual_digest}, and the "
                f"card's is {self.digest}. Import or install the model again.",
                code="model_digest_mismatch",
            )

    @classmethod
    def read_directory(cls, directory: Path) -> tuple[Self, bytes]:
        """Return the card and the content of the weights file, without verifying the digest."""
        try:
            card = cls.from_json((directory / CARD_FILE).read_bytes())
            return card, (directory / WEIGHTS_FILE).read_bytes()
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InvalidInputError(
                f"{directory} must hold the {CARD_FILE} and {WEIGHTS_FILE} of this kind of model: {error}",
                code="invalid_model_directory",
            ) from error

    def write_directory(self, directory: Path, weights: bytes) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / WEIGHTS_FILE).write_bytes(weights)
        (directory / CARD_FILE).write_text(self.to_json(), encoding="utf-8")
