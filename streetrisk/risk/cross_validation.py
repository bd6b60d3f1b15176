"""Spatial block cross-validation. Nearby sites are correlated, so they are held out together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from streetrisk.arrays import BoolArray, FloatArray, IntArray, sum_by_group
from streetrisk.geo.cell_arrays import lonlat_to_cells
from streetrisk.risk.regression import compute_log_likelihoods, fit_negative_binomial, fit_shape

MIN_VALIDATION_BLOCKS = 8
MIN_VALIDATION_CRASHES = 50
_BLOCK_RESOLUTION = 8  # H3 cells about 1 km across
_FOLD_COUNT = 4
_MAX_SITES = 30_000  # more sites take longer and select the same model


def assign_spatial_blocks(lon_lat: FloatArray, resolution: int = _BLOCK_RESOLUTION) -> IntArray:
    """Return the block of each point of `lon_lat`, [n, 2]. Blocks are numbered from 0 in a fixed, shuffled order."""
    cells, cell_indices = np.unique(lonlat_to_cells(lon_lat, resolution), return_inverse=True)
    return np.asarray(np.random.default_rng(0).permutation(len(cells))[cell_indices])


def is_significant_gain(gains: FloatArray) -> bool:
    """Return whether the mean of `gains` exceeds 0 in a one-sided t-test at α = 0.05."""
    critical_value = stdtrit(len(gains) - 1, 0.95)
    return bool(gains.mean() > critical_value * gains.std(ddof=1) / np.sqrt(len(gains)))


@dataclass(frozen=True)
class BlockCrossValidator:
    """A scorer of count regressions on held-out blocks of sites. Each array has one element per sampled site."""

    site_indices: IntArray
    blocks: IntArray
    counts: FloatArray
    offset: FloatArray
    shape: float  # the same for all candidate models, so that only their predictions differ

    @classmethod
    def from_sites(cls, lon_lat: FloatArray, mask: BoolArray, counts: FloatArray, offset: FloatArray) -> Self | None:
        """Sample blocks from the sites in `mask`. Return None if they have too few crashes to compare models."""
        site_indices = np.flatnonzero(mask)
        blocks = assign_spatial_blocks(lon_lat[site_indices])
        is_sampled = (np.bincount(blocks).cumsum() <= _MAX_SITES)[blocks]
        site_indices = site_indices[is_sampled]
        blocks = blocks[is_sampled]
        counts = counts[site_indices]
        offset = offset[site_indices]
        if len(np.unique(blocks[counts > 0])) < MIN_VALIDATION_BLOCKS or counts.sum() < MIN_VALIDATION_CRASHES:
            return None
        return cls(site_indices, blocks, counts, offset, fit_shape(counts, np.exp(offset)))

    def compute_block_likelihoods(self, design: FloatArray, penalty: FloatArray) -> FloatArray:
        """Return each block's log likelihood under a fit to the other folds. `design` has a row for every site."""
        design = design[self.site_indices]
        log_mean = self.offset.copy()
        for fold in range(_FOLD_COUNT):
            train_mask = self.blocks % _FOLD_COUNT != fold
            fit = fit_negative_binomial(
                design[train_mask], self.counts[train_mask], self.offset[train_mask], penalty, shape=self.shape
            )
            log_mean[~train_mask] += design[~train_mask] @ fit.coefficients
        return sum_by_group(self.blocks, compute_log_likelihoods(self.counts, np.exp(log_mean), self.shape), 0)
