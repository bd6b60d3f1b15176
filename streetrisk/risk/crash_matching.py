"""Matching of crash records to the street network."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from streetrisk.arrays import BoolArray, FloatArray, IntArray
from streetrisk.errors import InvalidInputError
from streetrisk.geo.crashes.records import CrashRecords
from streetrisk.geo.geodesy import to_xyz
from streetrisk.geo.streets.network import Network

MAX_STREET_DISTANCE_M = 50.0
DATUM_OFFSET_WARNING = (
    "The crashes are no closer to the street centre lines than random points would be. Check the crash file's CRS."
)
_MIN_COVERAGE_RADIUS_M = 2000.0
_SWAP_CHECK_MATCH_FRACTION = 0.05  # if fewer crashes match a street, test for swapped coordinates
_CENTRE_LINE_DISTANCE_M = 15.0
_MIN_CENTRE_LINE_FRACTION = 0.6
_MIN_DATUM_CHECK_POSITION_COUNT = 50


@dataclass(frozen=True)
class MatchedCrashes:
    crashes: pd.DataFrame  # the crashes on a street, with the columns `piece` and `site` added
    off_street: pd.DataFrame
    # One flag per site. A site far from every crash is probably outside the agency's jurisdiction, so its count of 0 is
    # not an observation.
    is_covered: BoolArray

    def count_by_site(self, mask: pd.Series | BoolArray) -> FloatArray:
        """Return each site's number of the `crashes` in `mask`."""
        return np.bincount(self.crashes["site"][mask], minlength=len(self.is_covered)).astype(np.float64)

    def count_pedestrian_crashes(self) -> FloatArray:
        """Return each site's number of pedestrian crashes."""
        return self.count_by_site(self.crashes["pedestrian"])


def get_positions(crashes: pd.DataFrame) -> FloatArray:
    """Return the longitudes and latitudes, [n, 2]."""
    return np.asarray(crashes[["lon", "lat"]].to_numpy(), np.float64)


def match_crashes(network: Network, records: CrashRecords) -> MatchedCrashes:
    """Assign each crash to a site, and find the sites that the records cover."""
    pieces = match_to_streets(network, records.crashes, " and ".join(records.file_names))
    is_matched = pieces >= 0
    crashes = records.crashes[is_matched].assign(piece=pieces[is_matched], site=network.piece_site[pieces[is_matched]])
    return MatchedCrashes(crashes, records.crashes[~is_matched], _find_covered_sites(network, records.crashes))


def _find_covered_sites(network: Network, crashes: pd.DataFrame) -> BoolArray:
    tree = KDTree(np.unique(to_xyz(get_positions(crashes)), axis=0))
    # Sparse records leave wide gaps inside the jurisdiction too, so the radius grows with their spacing.
    neighbour_distances_m = tree.query(tree.data, 2)[0][:, 1].clip(max=1e7)
    radius_m = max(_MIN_COVERAGE_RADIUS_M, 3 * np.quantile(neighbour_distances_m, 0.9))
    distances_m, _ = tree.query(network.site_xyz, distance_upper_bound=radius_m)
    return np.asarray(np.isfinite(distances_m))


def match_to_streets(network: Network, crashes: pd.DataFrame, file_name: str) -> IntArray:
    """Return the index of each crash's nearest street piece, or -1 if none is within `MAX_STREET_DISTANCE_M`.

    Raise `InvalidInputError` if no crash matches, or if the coordinates appear to be swapped.
    """
    lon_lat = get_positions(crashes)
    pieces = network.piece_spatial_index.find_nearest(to_xyz(lon_lat), MAX_STREET_DISTANCE_M)
    is_matched = pieces >= 0
    if is_matched.mean() < _SWAP_CHECK_MATCH_FRACTION:
        swapped = lon_lat[np.abs(lon_lat[:, 0]) <= 90, ::-1]
        if _count_near_streets(network, to_xyz(swapped), MAX_STREET_DISTANCE_M) > is_matched.sum():
            raise InvalidInputError(
                f"The crashes of {file_name} match the streets only with latitude and longitude swapped. "
                "Import the file again with the columns for `x` and `y` exchanged.",
                code="swapped_coordinates",
                parameters=["x", "y"],
            )
    if not is_matched.any():
        crash_lon, crash_lat = np.median(lon_lat, axis=0)
        street_lon, street_lat = np.median(network.site_lon_lat, axis=0)
        raise InvalidInputError(
            f"No crash of {file_name} is within {MAX_STREET_DISTANCE_M:g} m of the area's streets: the crashes are "
            f"around lat {crash_lat:.3f}, lon {crash_lon:.3f} and the streets around lat {street_lat:.3f}, "
            f"lon {street_lon:.3f}. Check `crs`, `x`, `y` and `area`.",
            code="crashes_outside_area",
            parameters=["crs", "x", "y", "area"],
        )
    return pieces


def has_datum_offset(network: Network, crashes: pd.DataFrame) -> bool:
    """Return whether the crashes appear to have been read with the wrong datum.

    Correct positions cluster on the centre lines. Offset positions are still near some street, but not on it.
    """
    xyz = to_xyz(np.unique(get_positions(crashes), axis=0))
    near_street_count = _count_near_streets(network, xyz, MAX_STREET_DISTANCE_M)
    centre_line_count = _count_near_streets(network, xyz, _CENTRE_LINE_DISTANCE_M)
    return (
        near_street_count >= _MIN_DATUM_CHECK_POSITION_COUNT
        and centre_line_count < _MIN_CENTRE_LINE_FRACTION * near_street_count
    )


def _count_near_streets(network: Network, xyz: FloatArray, radius_m: float) -> int:
    return int((network.piece_spatial_index.find_nearest(xyz, radius_m) >= 0).sum())
