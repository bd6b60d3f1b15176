import numpy as np
import pytest
from PIL import Image, ImageDraw

from streetrisk.errors import InvalidInputError
from streetrisk.inference.image.reader import parse_image
from streetrisk.inference.image.stitching import validate_pixels
from tests.support.images import make_gpano_xmp, make_image_bytes

SIZE = (1280, 640)


def make_gradient_photo():
    return Image.linear_gradient("L").rotate(90).resize(SIZE).convert("RGB")


def test_dual_fisheye_frame_is_rejected():
    frame = Image.new("RGB", SIZE)
    for left in (0, 640):
        ImageDraw.Draw(frame).ellipse((left, 0, left + 640, 640), fill=(90, 90, 90))
    with pytest.raises(InvalidInputError) as error:
        validate_pixels(parse_image(make_image_bytes(frame)))
    assert error.value.code == "unstitched_image"


@pytest.mark.parametrize("lit_rows", [(0, 0), (250, 400), (100, 540)])
def test_night_panorama_with_a_black_sky_and_nadir_is_accepted(lit_rows):
    pixels = np.zeros((640, 1280, 3), np.uint8)
    pixels[slice(*lit_rows)] = 120
    image = parse_image(make_image_bytes(Image.fromarray(pixels)))
    validate_pixels(image)
    assert image.wraps_horizontally


@pytest.mark.parametrize("size", [SIZE, (600, 300)])
def test_untagged_2_to_1_photo_needs_a_projection(size):
    content = make_image_bytes(make_gradient_photo().resize(size))
    with pytest.raises(InvalidInputError) as error:
        validate_pixels(parse_image(content))
    assert (error.value.code, error.value.parameters) == ("ambiguous_projection", ("projection",))
    photo = parse_image(content, "perspective")
    validate_pixels(photo)
    assert photo.extent is None


def test_tags_or_the_parameter_override_a_mismatched_seam():
    tagged = parse_image(make_image_bytes(make_gradient_photo(), xmp=make_gpano_xmp(ProjectionType="equirectangular")))
    specified = parse_image(make_image_bytes(make_gradient_photo()), "equirectangular")
    for image in (tagged, specified):
        validate_pixels(image)
        assert image.wraps_horizontally


@pytest.mark.slow
def test_real_panoramas_are_accepted(real_data):
    images = [parse_image(path.read_bytes()) for path in (real_data / "panoramas").glob("*.jpg")]
    for image in images:
        validate_pixels(image)
    assert any(image.is_extent_assumed for image in images)
