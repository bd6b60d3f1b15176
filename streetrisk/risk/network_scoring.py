"""Estimates for the features of a user's street file, from an area's fit where one matches, or else from the prior."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import shapely

from streetrisk.arrays import FloatArray, IntArray, sum_by_group
from streetrisk.geo.geodesy import SegmentIndex, to_xyz
from streetrisk.geo.streets.network import Network
from streetrisk.risk.aggregation import FittedSites, aggregate_sites, sum_by_pair
from streetrisk.risk.factors import describe_factors
from streetrisk.risk.fit import PRIOR_COUNTED, FitContext

_MATCH_RADIUS_M = 15.0
_MIN_MATCHED_FRACTION = 0.8


def score_features(network: Network, fits: Iterable[FittedSites], feature_count: int) -> pd.DataFrame:
    """Return one row for each feature of the file. A street gets its estimate from the first of `fits` that matches it.

    A street that is stored in both directions is divided between its two features, so `expected_per_year` sums to the
    network's total.
    """
    lines = network.streets.lines
    unscored = _list_line_pieces(network)
    line_lengths_m = sum_by_group(unscored["line"].to_numpy(), unscored["length_m"].to_numpy(), len(lines))
    tables = []
    for fit in fits:
        if fit.sites.empty:
            continue
        matched, unscored = _match_lines(network, fit, unscored, line_lengths_m)
        tables.append(_aggregate_lines(fit, matched, line_lengths_m))
        if unscored.empty:
            break
    else:
        unscored = unscored.assign(site=network.piece_site[unscored["piece"]])
        tables.append(_aggregate_lines(_compute_prior_sites(network), unscored, line_lengths_m))
    scores = pd.concat(tables)
    scores = scores.set_axis(lines.index[scores.index]).reindex(range(feature_count))
    return scores.assign(basis=scores["basis"].fillna(""), calibrated=scores["calibrated"].eq(True))


def _list_line_pieces(network: Network) -> pd.DataFrame:
    """Return a row for each piece of each line, with its `length_m` and the `line_count` of lines that contain it."""
    pieces = pd.DataFrame({"link": network.piece_link}).reset_index(names="piece")
    line_links = pd.DataFrame(network.links.line_link_pairs, columns=["line", "link"]).drop_duplicates()
    line_links["line_count"] = line_links.groupby("link")["line"].transform("size")
    line_pieces = pieces.merge(line_links)
    line_pieces["length_m"] = network.piece_length_m[line_pieces["piece"]]
    return line_pieces


def _match_lines(
    network: Network, fit: FittedSites, line_pieces: pd.DataFrame, line_lengths_m: FloatArray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split `line_pieces` into those of lines that match `fit`, with their `site`, and those of the other lines."""
    site_indices = _match_pieces(network, fit.sites["geometry"].to_numpy())[line_pieces["piece"]]
    has_site = site_indices >= 0
    line_indices = line_pieces["line"].to_numpy()
    matched_lengths_m = sum_by_group(line_indices, line_pieces["length_m"].to_numpy() * has_site, len(line_lengths_m))
    is_line_matched = (matched_lengths_m >= _MIN_MATCHED_FRACTION * line_lengths_m)[line_indices]
    matched = line_pieces.assign(site=site_indices)[is_line_matched & has_site]
    # The unmatched remainder of a matched line gets the line's average rate per metre.
    matched["length_m"] *= (line_lengths_m / np.maximum(matched_lengths_m, 1e-9))[matched["line"]]
    return matched, line_pieces[~is_line_matched]


def _match_pieces(network: Network, site_geometries: np.ndarray) -> IntArray:
    """Return the index of each piece's nearest site, or -1 if none is within `_MATCH_RADIUS_M`."""
    parts, part_sites = shapely.get_parts(site_geometries, return_index=True)
    lon_lat, point_parts = shapely.get_coordinates(parts, return_index=True)
    xyz = to_xyz(lon_lat)
    segment_starts = np.flatnonzero(point_parts[:-1] == point_parts[1:])
    spatial_index = SegmentIndex(xyz[segment_starts], xyz[segment_starts + 1])
    nearest_segments = spatial_index.find_nearest(to_xyz(network.piece_lon_lat), _MATCH_RADIUS_M)
    # The appended element maps segment -1 to site -1.
    segment_sites = np.append(part_sites[point_parts[segment_starts]], -1)
    return np.asarray(segment_sites[nearest_segments])


def _compute_prior_sites(network: Network) -> FittedSites:
    context = FitContext.from_network(network)
    rates = context.prior_rates
    columns = {
        "expected_per_year": rates.expected,
        "variance": rates.variance,
        "length_m": network.site_length_m,
        "factors": describe_factors(rates, np.ones(network.site_count, bool)),
    }
    return FittedSites(
        area=None,
        model=context.prior.version,
        basis=["streets"],
        calibrated=False,
        counted=PRIOR_COUNTED,
        years=None,
        level_variance=rates.level_variance,
        sites=pd.DataFrame(columns),
    )


def _aggregate_lines(fit: FittedSites, line_pieces: pd.DataFrame, line_lengths_m: FloatArray) -> pd.DataFrame:
    """Return the estimate of each line in `line_pieces`, with the factors of the site that contributes most to it."""
    line_count = len(line_lengths_m)
    piece_lines = line_pieces["line"].to_numpy()
    piece_sites = line_pieces["site"].to_numpy()
    piece_fractions = line_pieces["length_m"].to_numpy() / fit.sites["length_m"].to_numpy()[piece_sites]
    line_indices, site_indices, fractions = sum_by_pair(
        piece_lines, piece_sites, piece_fractions / line_pieces["line_count"].to_numpy()
    )
    rates = fit.sites[["expected_per_year", "variance"]]
    totals = aggregate_sites(rates, site_indices, line_indices, line_count, fit.level_variance, fractions=fractions)
    totals = totals.drop(columns="variance")
    # The rate per kilometre is that of the street, so it is not divided between duplicate lines.
    expected = rates["expected_per_year"].to_numpy()
    street_totals = sum_by_group(piece_lines, piece_fractions * expected[piece_sites], line_count)
    totals["expected_per_km_year"] = 1000 * street_totals / np.maximum(line_lengths_m, 1e-9)
    dominant_pairs = pd.Series(fractions * expected[site_indices]).groupby(line_indices).idxmax()
    return totals.loc[dominant_pairs.index].assign(
        area=pd.Series(fit.area, dominant_pairs.index, dtype="str"),
        basis=" ".join(fit.basis),
        calibrated=fit.calibrated,
        counted=fit.counted,
        model=fit.model,
        factors=fit.sites["factors"].array.take(site_indices[dominant_pairs.to_numpy(np.int64)]),
    )
