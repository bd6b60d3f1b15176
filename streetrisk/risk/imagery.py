"""The effect of panoramas on a fit's prediction, which is used only if it improves held-out blocks.

The features are object counts and embeddings, which do not depend on crash records. A collision module's output would
count its training crashes a second time.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from streetrisk.arrays import BoolArray, FloatArray, IntArray
from streetrisk.geo.geodesy import to_xyz
from streetrisk.geo.streets.network import Network
from streetrisk.risk.cross_validation import (
    MIN_VALIDATION_BLOCKS,
    MIN_VALIDATION_CRASHES,
    BlockCrossValidator,
    is_significant_gain,
)
from streetrisk.risk.regression import fit_negative_binomial
from streetrisk.risk.schemas import ImageryValidation

_MAX_PANORAMA_DISTANCE_M = 50.0
_MAX_PANORAMAS_PER_SITE = 3
_PRINCIPAL_COMPONENT_COUNT = 8
_PENALTY = 30.0


@dataclass(frozen=True)
class PanoramaFeatures:
    """The features of 360° panoramas from one detector, with one row per panorama."""

    detector_version: str
    lon_lat: FloatArray  # [n, 2]
    object_counts: FloatArray  # [n, labels]
    visual_embeddings: FloatArray  # [n, dimensions]


def estimate_imagery_effect(
    network: Network, features: PanoramaFeatures, is_covered: BoolArray, observed: FloatArray, mean: FloatArray
) -> tuple[FloatArray | None, ImageryValidation]:
    """Return the log of each site's ratio to `mean`, or None if validation fails, and the validation's result.

    `observed` and `mean` are each site's observed and predicted crash counts. The sites that have a panorama keep their
    total: people photograph where they know of crashes, so the presence of a panorama is not evidence.
    """
    distances_m, panorama_indices = KDTree(to_xyz(features.lon_lat)).query(
        network.site_xyz, _MAX_PANORAMAS_PER_SITE, distance_upper_bound=_MAX_PANORAMA_DISTANCE_M
    )
    has_panorama = is_covered & np.isfinite(distances_m[:, 0])
    # Nearer panoramas weigh more. A missing neighbour has an out-of-range index, an infinite distance and no weight.
    weights = 1 / (distances_m[has_panorama] + 10) ** 2
    panorama_indices = panorama_indices[has_panorama].clip(max=len(features.lon_lat) - 1)
    counts = observed[has_panorama]
    offset = np.log(mean[has_panorama])
    site_count = len(counts)

    def build_validation(*, is_used: bool, gain: float | None, note: str) -> ImageryValidation:
        return ImageryValidation(
            used=is_used,
            note=note,
            detector=features.detector_version,
            panoramas=len(np.unique(panorama_indices[weights > 0])),
            sites=site_count,
            gain=gain,
        )

    validator = BlockCrossValidator.from_sites(
        network.site_lon_lat[has_panorama], np.ones(site_count, bool), counts, offset
    )
    if validator is None:
        note = (
            f"Panoramas show {site_count:,} sites, and are not used: a test needs {MIN_VALIDATION_CRASHES} pedestrian "
            f"crashes at such sites, in {MIN_VALIDATION_BLOCKS} blocks about 1 km across."
        )
        return None, build_validation(is_used=False, gain=None, note=note)

    design = _build_design(features, panorama_indices, weights)
    penalty = np.full(design.shape[1], _PENALTY)
    penalty[0] = 0
    intercept_likelihoods = validator.compute_block_likelihoods(design[:, :1], penalty[:1])
    block_gains = validator.compute_block_likelihoods(design, penalty) - intercept_likelihoods
    gain = round(float(block_gains.sum()), 1)
    if not is_significant_gain(block_gains[np.unique(validator.blocks)]):
        note = f"Panoramas show {site_count:,} sites, and are not used: they predicted held-out blocks no better."
        return None, build_validation(is_used=False, gain=gain, note=note)

    log_ratios = design @ fit_negative_binomial(design, counts, offset, penalty).coefficients
    effect = np.zeros(len(mean))
    effect[has_panorama] = log_ratios - np.log(np.average(np.exp(log_ratios), weights=mean[has_panorama]))
    note = f"Panoramas show {site_count:,} of {is_covered.sum():,} sites, and are used: they improved held-out blocks."
    return effect, build_validation(is_used=True, gain=gain, note=note)


def _build_design(features: PanoramaFeatures, panorama_indices: IntArray, weights: FloatArray) -> FloatArray:
    """Return an intercept and the standardised, weighted mean features of each site's panoramas.

    `panorama_indices` and `weights` are [sites, panoramas per site].
    """
    components = _compute_principal_components(features.visual_embeddings)
    panorama_values = np.column_stack([np.log1p(features.object_counts), components])
    normalised_weights = weights / weights.sum(axis=1, keepdims=True)
    site_values = np.einsum("sk,skf->sf", normalised_weights, panorama_values[panorama_indices])
    standardised = (site_values - site_values.mean(axis=0)) / site_values.std(axis=0).clip(0.25)
    return np.column_stack([np.ones(len(site_values)), standardised])


def _compute_principal_components(embeddings: FloatArray) -> FloatArray:
    """Project `embeddings` on their leading principal axes, and scale each component to unit variance."""
    centred = embeddings - embeddings.mean(axis=0)
    eigenvectors = np.linalg.eigh(centred.T @ centred).eigenvectors
    components = centred @ eigenvectors[:, -_PRINCIPAL_COMPONENT_COUNT:]
    return np.asarray(components / components.std(axis=0).clip(1e-6))
