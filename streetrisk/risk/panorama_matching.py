"""Training labels for panoramas: the pedestrian crash count of the nearest intersection, as in STRIDE."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from streetrisk.arrays import FloatArray, IntArray
from streetrisk.errors import ConflictError
from streetrisk.geo.geodesy import to_xyz
from streetrisk.geo.streets.network import Network
from streetrisk.risk.crash_matching import MatchedCrashes
from streetrisk.risk.cross_validation import assign_spatial_blocks

MATCH_RADIUS_M = 100.0
MIN_INTERSECTIONS = 200
MIN_TRAINING_CRASHES = 100
MIN_TRAINING_BLOCKS = 12
_MIN_LARGE_BLOCKS = 24
_SMALL_BLOCK_RESOLUTION = 9  # H3 cells about 350 m across


@dataclass(frozen=True)
class PanoramaMatches:
    """The panoramas that are matched to an intersection. Each array has one element per matched panorama."""

    panorama_indices: IntArray
    counts: FloatArray  # the pedestrian crashes of the intersection
    weights: FloatArray  # the weights of one intersection's panoramas sum to 1
    blocks: IntArray  # from the intersection's position, so that its panoramas are in the same fold
    intersection_count: int
    crash_count: int


def match_to_intersections(network: Network, matched_crashes: MatchedCrashes, lon_lat: FloatArray) -> PanoramaMatches:
    """Match each panorama position of `lon_lat`, [n, 2], to the nearest intersection within `MATCH_RADIUS_M`.

    Raise `ConflictError` if there are too few intersections, crashes or spatial blocks for training.
    """
    intersections = np.flatnonzero(network.arm_counts > 0)
    distances_m, nearest = KDTree(network.site_xyz[intersections]).query(to_xyz(lon_lat))
    panorama_indices = np.flatnonzero(distances_m <= MATCH_RADIUS_M)
    panorama_sites = intersections[nearest[panorama_indices]]
    is_covered = matched_crashes.is_covered[panorama_sites]
    panorama_indices = panorama_indices[is_covered]
    sites, site_indices, panorama_counts = np.unique(
        panorama_sites[is_covered], return_inverse=True, return_counts=True
    )
    if len(sites) < MIN_INTERSECTIONS:
        raise ConflictError(
            f"Training needs panoramas within {MATCH_RADIUS_M:g} m of {MIN_INTERSECTIONS} intersections. There "
            f"are {len(panorama_indices):,} at {len(sites)} of the area's {len(intersections):,} intersections, so "
            f"{MIN_INTERSECTIONS - len(sites)} more are needed, each at a different intersection. "
            "Import street imagery or panoramas into the area (`streetrisk import imagery` or `import panoramas`).",
            code="too_few_panoramas",
        )
    crash_counts = matched_crashes.count_pedestrian_crashes()[sites]
    crash_count = int(crash_counts.sum())
    if crash_count < MIN_TRAINING_CRASHES:
        missing_site_count = len(sites) * (MIN_TRAINING_CRASHES / max(crash_count, 1) - 1)
        raise ConflictError(
            f"Training needs {MIN_TRAINING_CRASHES} pedestrian crashes at the intersections that have a panorama, and "
            f"those {len(sites):,} have {crash_count}. Add more years of crash records, or panoramas at about "
            f"{missing_site_count:,.0f} more intersections.",
            code="too_few_crashes",
        )
    blocks = _assign_training_blocks(network.site_lon_lat[sites])
    return PanoramaMatches(
        panorama_indices=panorama_indices,
        counts=crash_counts[site_indices],
        weights=1 / panorama_counts[site_indices],
        blocks=blocks[site_indices],
        intersection_count=len(sites),
        crash_count=crash_count,
    )


def _assign_training_blocks(lon_lat: FloatArray) -> IntArray:
    blocks = assign_spatial_blocks(lon_lat)
    if blocks.max() + 1 < _MIN_LARGE_BLOCKS:
        blocks = assign_spatial_blocks(lon_lat, _SMALL_BLOCK_RESOLUTION)
    block_count = blocks.max() + 1
    if block_count < MIN_TRAINING_BLOCKS:
        raise ConflictError(
            f"Validation needs panoramas in {MIN_TRAINING_BLOCKS} blocks about 350 m across, and these are in "
            f"{block_count}. Add panoramas from other parts of the area.",
            code="too_few_blocks",
        )
    return blocks
