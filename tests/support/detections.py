"""Synthetic detections in a synthetic panorama."""

import numpy as np

from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.sphere import EquirectangularExtent
from streetrisk.inference.panorama.detections import Detections

# Ten pixels per degree, with the horizon at row 900.
PANORAMA = SourceImage(b"", 3600, 1800, EquirectangularExtent())


def make_detections(*rows):
    """Build detections from (label, score, box) rows."""
    labels, scores, boxes = zip(*rows, strict=True) if rows else ((), (), ())
    return Detections(np.array(labels, str), np.array(scores, float), np.array(boxes, float).reshape(-1, 4))
