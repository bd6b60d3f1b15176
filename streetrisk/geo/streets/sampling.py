"""Sample points along a street network, at which imagery is requested."""

import numpy as np

from streetrisk.arrays import FloatArray
from streetrisk.geo.geodesy import interpolate_points
from streetrisk.geo.streets.network import Network, expand_counts

# A point at a chain's end moves inwards by this fraction, because rounding could put it on the next chain.
_END_INSET_FRACTION = 1e-3


def sample_street_points(network: Network, spacing_m: float | None) -> tuple[FloatArray, int]:
    """Return lon/lat points, [n, 2], and the number of intersections, which come first.

    With `spacing_m`, add points at equal intervals of about that length along each chain, and at its dead ends.
    """
    intersections = network.site_lon_lat[network.arm_counts > 0]
    if spacing_m is None:
        return intersections, len(intersections)
    chain_points = _interpolate_on_axis(network, _sample_axis(network, spacing_m))
    return np.vstack([intersections, chain_points]), len(intersections)


def _sample_axis(network: Network, spacing_m: float) -> FloatArray:
    """Return the axis positions of the samples that are not intersections."""
    piece_chain = network.span_chain[network.piece_span]
    chain_length_m = np.bincount(piece_chain, network.piece_length_m, len(network.chain_sites))
    chain_start_m = chain_length_m.cumsum() - chain_length_m
    interval_counts = np.maximum(np.round(chain_length_m / spacing_m), 1).astype(np.int64)
    point_chain, index_in_chain, count_in_chain = expand_counts(interval_counts + 1)
    # A chain's end is sampled only if it is a dead end, and not too near the other end.
    samples_end = (network.chain_sites[point_chain] < 0) & (chain_length_m[point_chain, None] > spacing_m / 2)
    is_sampled = np.select([index_in_chain == 0, index_in_chain == count_in_chain - 1], samples_end.T, True)
    fractions = np.clip(index_in_chain / (count_in_chain - 1), _END_INSET_FRACTION, 1 - _END_INSET_FRACTION)
    return np.asarray((chain_start_m[point_chain] + fractions * chain_length_m[point_chain])[is_sampled])


def _interpolate_on_axis(network: Network, positions_m: FloatArray) -> FloatArray:
    piece_end_m = network.piece_length_m.cumsum()
    pieces = np.searchsorted(piece_end_m, positions_m).clip(max=len(piece_end_m) - 1)
    starts, ends = (network.interpolate_along_links(fractions)[pieces] for fractions in network.piece_fractions.T)
    return interpolate_points(starts, ends, 1 - (piece_end_m[pieces] - positions_m) / network.piece_length_m[pieces])
