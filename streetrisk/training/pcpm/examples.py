"""Training examples: cached embeddings with their crash counts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from streetrisk.inference.dino.config import Region

if TYPE_CHECKING:
    from streetrisk.arrays import FloatArray, IntArray  # That module imports SciPy.

_REGION_MARGIN_DEG = 0.002


@dataclass(frozen=True)
class Examples:
    """A subset of the rows of shared arrays. Indexing selects rows, and copies none of the arrays."""

    queries: NDArray[np.floating[Any]]
    """`[N, query_count, width]`. It is read in batches, so it may be float16 or a memory map."""
    visual: NDArray[np.floating[Any]]
    """`[N, visual_channels]`."""
    lon_lat: FloatArray
    """`[N, 2]`, in degrees."""
    counts: FloatArray
    """`[N]` observed crashes."""
    weights: FloatArray | None = None
    """`[N]` loss weights. None weights all rows equally."""
    selected_rows: IntArray | None = None
    """The rows in this subset. None selects all."""

    @property
    def row_indices(self) -> IntArray:
        return np.arange(len(self.counts)) if self.selected_rows is None else self.selected_rows

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, selection: NDArray[Any] | slice) -> Self:
        return replace(self, selected_rows=self.row_indices[selection])

    def get_counts_and_weights(self) -> tuple[FloatArray, FloatArray]:
        weights = np.ones(len(self)) if self.weights is None else self.weights[self.row_indices]
        return self.counts[self.row_indices], weights

    def compute_region(self) -> Region:
        """Return the bounding box of the examples, with a margin of about 200 m."""
        lon_lat = self.lon_lat[self.row_indices]
        west, south = (lon_lat.min(axis=0) - _REGION_MARGIN_DEG).tolist()
        lon_span, lat_span = (np.ptp(lon_lat, axis=0) + 2 * _REGION_MARGIN_DEG).tolist()
        return Region(south, west, lat_span, lon_span)
