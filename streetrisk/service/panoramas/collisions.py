"""The crash estimate of one image, from the most specific model that applies to it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaincinv

from streetrisk.inference.image.sphere import MIN_PANORAMA_FOV_DEG
from streetrisk.risk.inventory import InventoryEstimate, load_builtin_inventory_model
from streetrisk.risk.regression import compute_rate_interval
from streetrisk.service.context import Context
from streetrisk.service.models.collision_modules import load_active_modules, load_shipped_module
from streetrisk.service.panoramas.schemas import Collisions
from streetrisk.store.queries.panoramas import Embeddings

if TYPE_CHECKING:
    from streetrisk.inference.dino.pcpm import CollisionModule
    from streetrisk.inference.panorama.detector import Detector

_INTERVAL_QUANTILES = (0.05, 0.95)


class CollisionEstimator:
    """An estimator that tries the modules of the image's region, then the shipped module, then the inventory model."""

    def __init__(self, context: Context, detector: Detector) -> None:
        self._regional_modules = load_active_modules(context, detector)
        self._shipped = load_shipped_module(context, detector)
        self._builtin_module = detector.model.collision_module

    def estimate_collisions(
        self,
        lat_lon: tuple[float, float] | None,
        coverage_deg: float | None,
        object_counts: Mapping[str, int],
        embeddings: Embeddings,
    ) -> Collisions:
        for version, module in self._regional_modules.items():
            if lat_lon and module.config.region.contains(*lat_lon) and _accepts(module, coverage_deg, embeddings):
                return _estimate_with_module(module, version, embeddings, lat_lon)
        if self._shipped and _accepts(self._shipped.module, coverage_deg, embeddings):
            return _estimate_with_module(self._shipped.module, self._shipped.card.version, embeddings, lat_lon)
        pcpm_per_year = None
        if self._builtin_module and _accepts(self._builtin_module, coverage_deg, embeddings):
            pcpm_per_year = predict_rate(self._builtin_module, embeddings)
        estimate = estimate_from_inventory(object_counts, coverage_deg)
        return Collisions(
            expected_per_year=estimate.expected_per_year,
            interval=estimate.interval,
            method="inventory",
            calibrated=False,
            model=load_builtin_inventory_model().version,
            pcpm_per_year=pcpm_per_year,
        )


def estimate_from_inventory(object_counts: Mapping[str, int], coverage_deg: float | None) -> InventoryEstimate:
    if not _is_full_panorama(coverage_deg):
        # A narrow image is evidence that an object is present, but not that it is absent.
        object_counts = {label: count for label, count in object_counts.items() if count}
    return load_builtin_inventory_model().estimate_rate(object_counts)


def predict_rate(module: CollisionModule, embeddings: Embeddings, lat_lon: tuple[float, float] | None = None) -> float:
    """Return crashes per year. Without `lat_lon`, a module that takes a position gets the centre of its region."""
    lon_lat = (lat_lon[1], lat_lon[0]) if lat_lon else module.config.region.centre_lon_lat
    if module.config.scene_views:
        return module.predict_per_year(embeddings["scene_queries"], embeddings["scene_visual"], lon_lat)
    return module.predict_per_year(embeddings["queries"][None], embeddings["visual"][None], lon_lat)


def _is_full_panorama(coverage_deg: float | None) -> bool:
    return (coverage_deg or 0) >= MIN_PANORAMA_FOV_DEG


def _accepts(module: CollisionModule, coverage_deg: float | None, embeddings: Embeddings) -> bool:
    return "scene_visual" in embeddings if module.config.scene_views else _is_full_panorama(coverage_deg)


def _estimate_with_module(
    module: CollisionModule, version: str, embeddings: Embeddings, lat_lon: tuple[float, float] | None
) -> Collisions:
    rate_per_year = predict_rate(module, embeddings, lat_lon)
    gamma_shape = module.config.rate_shape
    is_calibrated = lat_lon is not None and module.config.region.contains(*lat_lon)
    if is_calibrated:
        low, high = rate_per_year * gammaincinv(gamma_shape, _INTERVAL_QUANTILES) / gamma_shape
    else:
        # The module was trained on one city, so the variance between cities comes from the inventory model's four.
        level_variance = load_builtin_inventory_model().model.level_variance
        mean = np.array(rate_per_year)
        low, high = compute_rate_interval(mean, mean**2 / gamma_shape, level_variance)
    return Collisions(
        expected_per_year=rate_per_year,
        interval=(float(low), max(float(high), rate_per_year)),
        method="pcpm",
        calibrated=is_calibrated,
        model=version,
        pcpm_per_year=rate_per_year,
    )
