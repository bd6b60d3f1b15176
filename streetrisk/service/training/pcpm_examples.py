"""An area's training examples for a collision module, read from stored embeddings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from streetrisk.arrays import FloatArray, IntArray
from streetrisk.errors import ConflictError
from streetrisk.risk.panorama_matching import PanoramaMatches
from streetrisk.service.context import Context
from streetrisk.service.models.collision_modules import load_shipped_module
from streetrisk.service.panoramas.collisions import estimate_from_inventory, predict_rate
from streetrisk.store.queries import panoramas as panorama_queries
from streetrisk.training.pcpm.examples import Examples

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector

# The number of queries that a module reads, times their width. Lower-ranked queries are mostly background.
_MAX_QUERY_VALUES = 100 * 128


class AreaExamples(NamedTuple):
    examples: Examples
    image_indices: IntArray
    """The index in `panorama_ids` of each row."""
    baseline_rates: dict[str, FloatArray]
    """The yearly rate of each row's image, by `inventory` and, if the detector has that module, by `shipped`."""


def read_examples(
    context: Context,
    detector: Detector,
    panorama_ids: Sequence[str],
    matches: PanoramaMatches,
    queries_file: IO[bytes],
    *,
    scene_views: bool,
) -> AreaExamples:
    """Read one row for each image, or with `scene_views` for each of its views, which then share its weight.

    The queries are memory-mapped in `queries_file`, so a large city need not fit in memory.
    """
    width = detector.card.config.width
    shipped = load_shipped_module(context, detector)
    visual = []
    positions = []
    image_rates = defaultdict(list)
    with context.database.read() as connection:
        for _, panorama, embeddings in panorama_queries.iter_embeddings(
            connection, panorama_ids, detector.card.version
        ):
            if scene_views:
                queries = embeddings["scene_queries"]
                visual.append(embeddings["scene_visual"])
            else:
                queries = embeddings["queries"][None, : min(detector.card.config.queries, _MAX_QUERY_VALUES // width)]
                visual.append(embeddings["visual"][None])
            queries_file.write(queries.astype(np.float16).tobytes())
            positions.append((panorama.lon, panorama.lat))
            inventory_estimate = estimate_from_inventory(panorama.counts, panorama.coverage_deg)
            image_rates["inventory"].append(inventory_estimate.expected_per_year)
            if shipped:
                image_rates["shipped"].append(predict_rate(shipped.module, embeddings))
    if len(positions) < len(panorama_ids):
        raise ConflictError(
            "Panoramas were deleted or scored by another detector during training. Start the training again.",
            code="panoramas_changed",
        )
    queries_file.flush()
    view_counts = np.array([len(views) for views in visual])
    image_indices = np.arange(len(view_counts)).repeat(view_counts)
    examples = Examples(
        np.memmap(queries_file, np.float16, "r").reshape(len(image_indices), -1, width),
        np.vstack(visual),
        np.array(positions)[image_indices],
        matches.counts[image_indices],
        (matches.weights / view_counts)[image_indices],
    )
    baseline_rates = {name: np.array(rates)[image_indices] for name, rates in image_rates.items()}
    return AreaExamples(examples, image_indices, baseline_rates)
