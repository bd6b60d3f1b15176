"""The inventory model: pedestrian crashes per year at a spot, from the kinds of object visible in a panorama.

A spot is a circle with a radius of 25 m. Spots 50 m apart have no crash in common, so their rates can be summed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from streetrisk.arrays import FloatArray, Int32Array
from streetrisk.risk.prior import TransferModel
from streetrisk.risk.regression import compute_rate_interval

SPOT_RADIUS_M = 25.0
SPOT_DIAMETER_M = 2 * SPOT_RADIUS_M
VISIBILITY_RADIUS_M = 30.0
# The detector labels for each kind of mapped object. The first label is the object itself. The others can show that it
# is present, but not that it is absent.
OBJECT_LABELS = {
    "signal": ("traffic_light", "pedestrian_light"),
    "crossing": ("crosswalk", "crossing_sign"),
    "stop_sign": ("stop_sign",),
    "speed_bump": ("speed_bump",),
    "transit_stop": ("bus_stop", "brt_station"),
}


@dataclass(frozen=True)
class InventoryEstimate:
    expected_per_year: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class InventoryModel:
    model: TransferModel

    @cached_property
    def version(self) -> str:
        return self.model.version

    def estimate_rate(self, counts: Mapping[str, int]) -> InventoryEstimate:
        """Estimate a spot's rate from the number of detections of each label.

        `counts` has only the labels that the detector supports. Any other label is unknown, not absent. Only presence
        is used, because one mapped signal is detected as several boxes.
        """
        indicators = {}
        for kind, labels in OBJECT_LABELS.items():
            is_present = any(counts.get(label, 0) > 0 for label in labels)
            if is_present or labels[0] in counts:
                indicators[kind] = np.array([float(is_present)])
        subset_model = self.model.get_subset_model(indicators)
        mean = np.atleast_1d(subset_model.predict_rate_per_year(indicators))
        low, high = compute_rate_interval(mean, mean**2 / subset_model.shape, self.model.level_variance)
        return InventoryEstimate(float(mean[0]), (float(low[0]), float(high[0])))


@cache
def load_builtin_inventory_model() -> InventoryModel:
    return InventoryModel(TransferModel.load_builtin("inventory"))


@dataclass(frozen=True)
class SpotSum:
    expected_per_year: float
    interval: tuple[float, float]
    spot_count: int


def sum_spots(lat_lon: FloatArray, rates: FloatArray) -> SpotSum:
    """Average the rates of each spot's panoramas, and sum the spots.

    `lat_lon` is [n, 2], in degrees. `rates` is [n, 3]: the expected rate and the bounds of its interval. The bounds are
    summed too: the spots have the same model and city, so their errors do not cancel.
    """
    # Sorting makes the clusters independent of the input order.
    order = np.lexsort(lat_lon.T)
    spots = _cluster_into_spots(lat_lon[order])
    panorama_counts = np.bincount(spots)[spots, None]
    expected, low, high = (rates[order] / panorama_counts).sum(axis=0).tolist()
    return SpotSum(expected, (low, high), int(spots.max()))


def _cluster_into_spots(lat_lon: FloatArray) -> Int32Array:
    """Return each position's spot number, from 1."""
    from streetrisk.geo.geodesy import to_xyz  # It loads pyproj, which estimating one panorama's rate does not need.

    if len(lat_lon) == 1:
        return np.ones(1, np.int32)
    # Complete linkage limits the distance of every pair, so a sequence along a street does not merge into one spot.
    dendrogram = linkage(to_xyz(lat_lon[:, ::-1]), "complete")
    return np.asarray(fcluster(dendrogram, SPOT_DIAMETER_M, "distance"))
