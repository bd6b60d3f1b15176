import numpy as np
import pytest
from PIL import Image

from streetrisk.inference.image.metadata import ImageMetadata
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.sphere import EquirectangularExtent
from streetrisk.inference.panorama.scene_views import extract_scene_views, list_photo_regions, locate_scene_views


def colour_directions(right, forward, up):
    """Render a synthetic scene whose colour is the viewing direction."""
    directions = np.stack(np.broadcast_arrays(right, forward, up), -1)
    directions = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return Image.fromarray((127.5 + 127.5 * directions).round().astype(np.uint8))


def test_panorama_views_equal_the_views_of_photos_from_the_same_camera():
    azimuth = np.radians((np.arange(1440) + 0.5) / 4 - 180)
    elevation = np.radians(90 - (np.arange(720) + 0.5) / 4)[:, None]
    radius = np.cos(elevation)
    panorama = colour_directions(radius * np.sin(azimuth), radius * np.cos(azimuth), np.sin(elevation))
    views = extract_scene_views(panorama, SourceImage(b"", 1440, 720, EquirectangularExtent())).float()
    assert views.shape == (8, 3, 168, 336)
    right = (np.arange(600) + 0.5) / 300 - 1
    up = 0.5 - (np.arange(300)[:, None] + 0.5) / 300
    # View 0 is centred on the seam, and view 4 on the panorama's centre.
    for index, sign in ((0, -1), (4, 1)):
        photo_view = extract_scene_views(colour_directions(sign * right, sign, up), SourceImage(b"", 600, 300))
        assert (photo_view[0] - views[index]).abs().max() <= 2


def test_view_of_a_training_image_excludes_the_logo_rows():
    assert list_photo_regions(SourceImage(b"", 600, 300)) == [(0, 0, 600, 270)]


@pytest.mark.parametrize("seed", range(20))
def test_views_lie_inside_any_photo_or_cropped_panorama(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(200, 2400, 2).tolist()
    photo = SourceImage(b"", width, height, None, ImageMetadata(focal_length_35mm=rng.uniform(8, 80)))
    span_deg = rng.uniform(20, 350)
    extent = EquirectangularExtent(
        rng.uniform(-180, 180 - span_deg), span_deg, rng.uniform(10, 90), -rng.uniform(10, 90)
    )
    for image in (photo, SourceImage(b"", width, height, extent)):
        positions = locate_scene_views(image, 24, 12)
        assert 0 <= positions.min() <= positions.max() <= 1
    assert extract_scene_views(Image.new("RGB", (width // 3, height // 3)), photo).shape[1:] == (3, 168, 336)
