import numpy as np
import pytest
from PIL import Image

from streetrisk.inference.image.metadata import ImageMetadata
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.sphere import EquirectangularExtent
from streetrisk.inference.panorama.detections import Detections
from streetrisk.inference.panorama.levelling import level_panorama, restore_tilt


def make_panorama(pitch_deg=0, roll_deg=0):
    """Return a panorama with 2 pixels per degree."""
    metadata = ImageMetadata(heading=0, pitch_deg=pitch_deg, roll_deg=roll_deg)
    return SourceImage(b"", 720, 360, EquirectangularExtent(), metadata)


def locate_marker_after_levelling(image, x, y):
    pixels = np.zeros((360, 720, 3), np.uint8)
    pixels[y - 2 : y + 2, np.arange(x - 2, x + 2) % 720] = 255
    weights = np.asarray(level_panorama(Image.fromarray(pixels), image), float)[..., 0]
    angle = np.angle(weights.sum(0) @ np.exp(2j * np.pi * (np.arange(720) + 0.5) / 720))
    return angle / 2 / np.pi * 720 % 720, np.average(np.arange(360) + 0.5, weights=weights.sum(1))


@pytest.mark.parametrize(
    ("pitch_deg", "roll_deg", "marker_xy", "expected_xy"),
    [
        # A camera that points up has its centre above the horizon.
        (15, 0, (360, 180), (360, 150)),
        # A positive roll lowers the camera's right side.
        (0, 15, (540, 180), (540, 210)),
        (0, 180, (400, 100), (320, 260)),
    ],
)
def test_levelling_follows_the_gpano_convention(pitch_deg, roll_deg, marker_xy, expected_xy):
    image = make_panorama(pitch_deg, roll_deg)
    assert locate_marker_after_levelling(image, *marker_xy) == pytest.approx(expected_xy, abs=0.5)


@pytest.mark.parametrize("seed", range(12))
def test_box_and_bearing_return_to_the_upload(seed):
    rng = np.random.default_rng(seed)
    image = make_panorama(*rng.uniform(-30, 30, 2))
    # A third of the markers lie on the seam.
    x = int(rng.integers(720)) if seed % 3 else 0
    y = int(rng.integers(130, 230))
    level_x, level_y = locate_marker_after_levelling(image, x, y)
    box = np.array([[level_x - 5, level_y - 5, level_x + 5, level_y + 5]])
    x1, y1, x2, y2 = restore_tilt(Detections(np.array(["trees"]), np.ones(1), box), image).boxes_xyxy[0]
    assert 0 <= x1 < 720
    assert x2 - x1 < 30
    assert ((x1 + x2) / 2 - x + 360) % 720 - 360 == pytest.approx(0, abs=1)
    assert (y1 + y2) / 2 == pytest.approx(y, abs=1)
    assert (image.compute_bearing(x, y) - level_x / 2) % 360 == pytest.approx(180, abs=0.5)


def test_tilted_panorama_may_have_no_detections():
    detections = Detections(np.array([], str), np.empty(0), np.empty((0, 4)))
    assert restore_tilt(detections, make_panorama(10)).boxes_xyxy.shape == (0, 4)


def test_level_panorama_is_not_resampled():
    decoded = Image.new("RGB", (720, 360))
    assert level_panorama(decoded, make_panorama(0.5, 360)) is decoded
