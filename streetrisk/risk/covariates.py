"""Covariates of each site, from the street layout, street tags and points of interest.

A covariate is named `topic` or `topic:detail`. The names are keys of the built-in prior, `weights/streets.json`.
"""

import numpy as np
import pandas as pd

from streetrisk.arrays import FloatArray, IntArray, sum_by_group
from streetrisk.geo.geodesy import compute_kernel_sums, count_within_radius, to_xyz
from streetrisk.geo.streets.network import Network
from streetrisk.geo.streets.reader import ROAD_CLASSES, UNKNOWN_RANK

_POINT_OF_INTEREST_RADII_M = {
    "signal": (35, 150),
    "crossing": (35, 150),
    "stop_sign": (35,),
    "speed_bump": (50,),
    "transit_stop": (50, 200),
    "shop": (60, 200),
    "school": (200,),
}
# The indices in `ROAD_CLASSES` that each class covariate stands for.
_CLASS_RANKS = {"motorway": (0,), "primary": (1, 2), "secondary": (3,), "tertiary": (4,), "living_street": (6,)}
# A kind of point of interest with fewer points than this is treated as unmapped, not as absent.
_MIN_MAPPED_POINTS = 5
_MIN_MAPPED_POINTS_PER_KM = 0.03
_MIN_CLASSIFIED_FRACTION = 0.5
_MIN_TAGGED_FRACTION = 0.2


def get_covariate_group(covariate_name: str) -> str:
    return covariate_name.partition(":")[0]


def group_points_of_interest(network: Network) -> dict[str, FloatArray]:
    """Return the Earth-centred coordinates, [n, 3], of each kind of point of interest that the street file maps."""
    street_km = network.site_length_m.sum() / 1000
    min_count = max(_MIN_MAPPED_POINTS, _MIN_MAPPED_POINTS_PER_KM * street_km)
    return {
        str(kind): to_xyz(points[["lon", "lat"]].to_numpy())
        for kind, points in network.streets.points_of_interest.groupby("kind")
        if len(points) >= min_count
    }


def compute_site_covariates(network: Network) -> dict[str, FloatArray]:
    """Return each covariate's value at every site. Covariates that the street file does not map are omitted."""
    covariates = _compute_layout_covariates(network) | _compute_class_covariates(network)
    covariates |= _compute_tag_covariates(network)
    for kind, xyz in group_points_of_interest(network).items():
        for radius_m in _POINT_OF_INTEREST_RADII_M[kind]:
            covariates[f"{kind}:{radius_m}"] = np.log1p(count_within_radius(network.site_xyz, xyz, radius_m))
    return covariates


def get_piece_ranks(network: Network) -> IntArray:
    """Return each piece's road class, as an index into `ROAD_CLASSES`."""
    return np.asarray(network.streets.lines["rank"].to_numpy()[network.piece_line])


def _compute_layout_covariates(network: Network) -> dict[str, FloatArray]:
    is_junction = (network.arm_counts >= 3).astype(np.float64)
    nearby_length = _sum_nearby(network, network.site_length_m / 100, bandwidth_m=100)
    nearby_junctions = _sum_nearby(network, is_junction, bandwidth_m=400)
    district_junctions = _sum_nearby(network, is_junction, bandwidth_m=1200)
    # The caps prevent extrapolation to networks far denser than those in the prior's training data.
    return {
        "length": np.log(np.maximum(network.site_length_m, 1) / 100),
        "junction": is_junction,
        "junction:arms": np.log(np.clip(network.arm_counts, 3, 12) / 3),
        "density:streets": np.log1p(np.minimum(nearby_length, 30)),
        "density:junctions": np.log1p(np.minimum(nearby_junctions, 200)),
        "density:district": np.log1p(np.minimum(district_junctions, 1200)),
    }


def _compute_class_covariates(network: Network) -> dict[str, FloatArray]:
    piece_ranks = get_piece_ranks(network)
    if np.average(piece_ranks != UNKNOWN_RANK, weights=network.piece_length_m) <= _MIN_CLASSIFIED_FRACTION:
        return {}
    # A site has the class of its most major street, which has the lowest rank.
    site_ranks = np.full(network.site_count, UNKNOWN_RANK)
    np.minimum.at(site_ranks, network.piece_site, piece_ranks)
    covariates = {}
    for road_class, ranks in _CLASS_RANKS.items():
        indicator = np.isin(site_ranks, ranks).astype(np.float64)
        # A street with no class is imputed as the average street, not as the most minor.
        indicator[site_ranks == UNKNOWN_RANK] = indicator.mean()
        covariates[f"class:{road_class}"] = indicator
    is_main_road = (piece_ranks > 0) & (piece_ranks <= ROAD_CLASSES.index("tertiary"))
    main_length = sum_by_group(network.piece_site, network.piece_length_m * is_main_road / 100, network.site_count)
    covariates["class:main_share"] = _average_by_site(network, is_main_road.astype(np.float64))
    covariates["class:main_nearby"] = np.log1p(_sum_nearby(network, main_length, bandwidth_m=250))
    return covariates


def _compute_tag_covariates(network: Network) -> dict[str, FloatArray]:
    lines = network.streets.lines
    piece_ranks = get_piece_ranks(network)
    covariates = {}
    for topic, tag in (("lanes", "lanes"), ("speed", "speed_kmh")):
        log_values = np.log(lines[tag].to_numpy(np.float64))[network.piece_line]
        if np.isfinite(log_values).mean() > _MIN_TAGGED_FRACTION:
            # An untagged street is imputed with the median of its road class.
            medians = pd.Series(log_values).groupby(piece_ranks).transform("median").fillna(np.nanmedian(log_values))
            covariates[topic] = _average_by_site(network, np.where(np.isnan(log_values), medians, log_values))
    is_grade_separated = lines["level"].to_numpy() != 0
    if is_grade_separated.any():
        covariates["grade"] = _average_by_site(network, is_grade_separated[network.piece_line].astype(np.float64))
    return covariates


def _sum_nearby(network: Network, site_values: FloatArray, bandwidth_m: float) -> FloatArray:
    """Return each site's Gaussian-weighted sum of the other sites' values."""
    return compute_kernel_sums(network.site_xyz, site_values[:, None], bandwidth_m)[:, 0]


def _average_by_site(network: Network, piece_values: FloatArray) -> FloatArray:
    """Return each site's length-weighted mean of `piece_values`."""
    weighted_sums = sum_by_group(network.piece_site, piece_values * network.piece_length_m, network.site_count)
    return weighted_sums / network.site_length_m
