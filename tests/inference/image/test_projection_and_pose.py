import io

import pytest
from PIL import Image
from PIL.ExifTags import GPS
from PIL.TiffImagePlugin import IFDRational

from streetrisk.errors import InvalidInputError
from streetrisk.inference.image.reader import parse_image
from tests.support.images import LYON, make_gpano_xmp, make_gps_tags, make_image_bytes, make_noise_image


@pytest.mark.parametrize(
    ("latitude", "longitude", "expected"),
    [
        ("50,15.0N", "10,30.0E", (50.25, 10.5)),
        ("50,15,36S", "10,30,0W", (-50.26, -10.5)),
        ("50,15.0", "10,30.0", None),
        ("", "10,30.0E", None),
    ],
)
def test_position_and_heading_are_read_from_xmp(latitude, longitude, expected):
    xmp = make_gpano_xmp(GPSLatitude=latitude, GPSLongitude=longitude, GPSImgDirection="180/2")
    metadata = parse_image(make_image_bytes(xmp=xmp)).metadata
    assert metadata.lat_lon == (expected and pytest.approx(expected))
    assert metadata.heading == 90


@pytest.mark.parametrize(
    ("latitude", "expected"),
    [((50, 15.25, IFDRational(0, 0)), (50.254167, 10.5)), ((50, IFDRational(0, 0), IFDRational(0, 0)), None)],
)
def test_undefined_seconds_count_as_zero_but_undefined_minutes_do_not(latitude, expected):
    gps = make_gps_tags(50, 10.5) | {GPS.GPSLatitude: latitude}
    assert parse_image(make_image_bytes(gps=gps)).metadata.lat_lon == (expected and pytest.approx(expected))


def test_heic_is_read_with_its_position():
    import pillow_heif

    exif = Image.open(io.BytesIO(make_image_bytes(gps=make_gps_tags(*LYON)))).info["exif"]
    pillow_heif.from_pillow(make_noise_image((320, 240))).save(file := io.BytesIO(), exif=exif)
    image = parse_image(file.getvalue())
    assert image.metadata.lat_lon == pytest.approx(LYON)
    assert image.decode(1).size == (320, 240)


def test_stride_download_strip_is_a_panorama():
    extent = parse_image(make_image_bytes((1664, 375))).extent
    assert (extent.span_deg, round(extent.top_deg), round(extent.bottom_deg)) == (360, 63, -18)


def test_field_of_view_sets_the_bearings_of_a_photo():
    image = parse_image(make_image_bytes((600, 300), gps=make_gps_tags(*LYON, heading=100)), "perspective", 90)
    assert (image.compute_bearing(0, 150), image.compute_bearing(600, 150)) == (55, 145)


def test_field_of_view_sets_the_extent_of_a_panorama():
    extent = parse_image(make_image_bytes((1024, 512)), "equirectangular", 180).extent
    assert (extent.left_deg, extent.span_deg, extent.top_deg, extent.bottom_deg) == (-90, 180, 45, -45)


@pytest.mark.parametrize(
    ("projection", "fov_deg"),
    [
        (None, 90),
        ("perspective", 180),
        ("perspective", float("nan")),
        ("equirectangular", 0),
        ("equirectangular", None),
    ],
)
def test_impossible_field_of_view_is_rejected(projection, fov_deg):
    with pytest.raises(InvalidInputError) as error:
        parse_image(make_image_bytes((1200, 900)), projection, fov_deg)
    assert "fov_deg" in error.value.parameters
