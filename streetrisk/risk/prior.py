"""Count models that are trained on some cities and applied to areas with no crash records.

Some evidence may be missing in such an area: a class that the detector does not support, or a tag that the street file
does not map. Missing is not zero, so there is a separately fitted model for every subset of the evidence.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from pydantic import TypeAdapter

from streetrisk.arrays import FloatArray


@dataclass(frozen=True)
class SubsetModel:
    """A negative binomial regression on one subset of the evidence."""

    intercept: float
    coefficients: dict[str, float]
    shape: float

    def predict_rate_per_year(self, covariates: Mapping[str, FloatArray]) -> FloatArray:
        linear_term = sum(coefficient * covariates[name] for name, coefficient in self.coefficients.items())
        return np.asarray(np.exp(self.intercept + linear_term))


@dataclass(frozen=True)
class TransferModel:
    """A model for every subset of the evidence. The field names are the keys of `weights/*.json`."""

    name: str
    cities: tuple[str, ...]
    evidence: tuple[str, ...]  # the topics that may be missing
    level_variance: float  # the relative variance of a new city's overall rate
    subsets: dict[str, SubsetModel]

    def get_subset_model(self, available_topics: Iterable[str]) -> SubsetModel:
        return self.subsets[format_subset_name(set(available_topics) & set(self.evidence))]

    @property
    def version(self) -> str:
        """The name and a digest of `to_json`. Estimates store it, so the JSON's formatting must not change."""
        digest = hashlib.sha256(self.to_json().encode()).hexdigest()
        return f"{self.name}-{digest[:8]}"

    def to_json(self) -> str:
        return _JSON_ADAPTER.dump_json(self, indent=1, ensure_ascii=True).decode() + "\n"

    @staticmethod
    def from_json(text: str) -> TransferModel:
        return _JSON_ADAPTER.validate_json(text)

    @staticmethod
    def load_builtin(name: str) -> TransferModel:
        """Load the model `inventory` or `streets` from the package."""
        path = files("streetrisk.risk") / "weights" / f"{name}.json"
        return TransferModel.from_json(path.read_text(encoding="utf-8"))


_JSON_ADAPTER = TypeAdapter(TransferModel)


def format_subset_name(topics: Iterable[str]) -> str:
    return "+".join(sorted(topics)) or "nothing"
