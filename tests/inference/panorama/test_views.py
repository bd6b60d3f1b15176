import numpy as np
import pytest
from PIL import Image

from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.sphere import STRIP_BOTTOM_DEG, STRIP_TOP_DEG, EquirectangularExtent
from streetrisk.inference.panorama.views import build_strip_views, build_window_views
from tests.support.detections import PANORAMA
from tests.support.images import make_noise_image

FULL_EXTENT = EquirectangularExtent()
STRIP_EXTENT = EquirectangularExtent(top_deg=STRIP_TOP_DEG, bottom_deg=STRIP_BOTTOM_DEG)


@pytest.mark.parametrize(
    ("image_size", "extent", "expected_region", "expected_size"),
    [
        ((13312, 6656), FULL_EXTENT, (0, 1000, 13312, 5000), (5990, 1800)),
        ((6656, 3328), FULL_EXTENT, (0, 500, 6656, 2500), (5990, 1800)),
        ((13312, 4000), STRIP_EXTENT, (0, 0, 13312, 4000), (5990, 1800)),
        ((2048, 1024), EquirectangularExtent(-45, 180, 45, -45), (0, 0, 2048, 1024), (2995, 1498)),
    ],
)
def test_strip_has_the_region_and_size_of_the_paper(image_size, extent, expected_region, expected_size):
    (view,) = build_strip_views(SourceImage(b"", *image_size, extent))
    assert view.region == pytest.approx(expected_region)
    assert view.size == expected_size


def test_strip_resize_is_antialiased_bilinear():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3328, 6656), np.uint8))
    image = SourceImage(b"", *noise.size, FULL_EXTENT)
    expected = noise.crop((0, 500, 6656, 2500)).resize((5990, 1800), Image.Resampling.BILINEAR)
    assert build_strip_views(image)[0].extract_pixels(noise, image).tobytes() == expected.tobytes()


def test_window_across_the_seam_wraps_around():
    pixels = make_noise_image((3600, 1800))
    rolled_pixels = Image.fromarray(np.roll(pixels, 1800, 1))
    views = [view for view in build_window_views(PANORAMA) if not view.is_zoomed]
    seam_view = views[-1]
    opposite_view = views[len(views) // 2 - 1]
    assert seam_view.region[2] > 3600
    expected = opposite_view.extract_pixels(rolled_pixels, PANORAMA)
    assert seam_view.extract_pixels(pixels, PANORAMA).tobytes() == expected.tobytes()


@pytest.mark.parametrize("seed", range(20))
def test_windows_of_each_zoom_level_cover_a_photo(seed):
    width, height = np.random.default_rng(seed).integers(200, 2400, 2).tolist()
    views = build_window_views(SourceImage(b"", width, height))
    for is_zoomed in {view.is_zoomed for view in views}:
        is_covered = np.zeros((height, width), bool)
        for view in views:
            x1, y1, x2, y2 = map(round, view.region)
            assert x2 <= width
            assert y2 <= height
            is_covered[y1:y2, x1:x2] |= view.is_zoomed == is_zoomed
        assert is_covered.all()
