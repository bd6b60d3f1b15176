import io
import struct
import zlib
from dataclasses import astuple
from datetime import datetime

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, Base
from PIL.TiffImagePlugin import IFDRational

from streetrisk.errors import InvalidInputError, TooLargeError, UnsupportedFormatError
from streetrisk.inference.image.reader import parse_image
from tests.support.images import LYON, make_gpano_xmp, make_gps_tags, make_image_bytes, make_noise_image

FORMATS = ["JPEG", "PNG", "WEBP", "TIFF"]
# A 180° × 90° crop of a panorama.
CROP_TAGS = {
    "ProjectionType": "equirectangular",
    "FullPanoWidthPixels": 4096,
    "FullPanoHeightPixels": 2048,
    "CroppedAreaLeftPixels": 1536,
    "CroppedAreaTopPixels": 512,
    "CroppedAreaImageWidthPixels": 2048,
    "CroppedAreaImageHeightPixels": 1024,
}


@pytest.mark.parametrize("image_format", FORMATS)
@pytest.mark.parametrize("as_elements", [False, True])
def test_metadata_is_read_from_every_format(image_format, as_elements):
    content = make_image_bytes(
        (1024, 512),
        image_format,
        gps=make_gps_tags(-30.03, -51.23, 340.5),
        exif_tags={Base.DateTimeOriginal: "2020:12:04 09:48:18"},
        xmp=make_gpano_xmp(as_elements, **CROP_TAGS),
    )
    image = parse_image(content)
    assert image.metadata.lat_lon == pytest.approx((-30.03, -51.23))
    assert image.metadata.captured_at == datetime(2020, 12, 4, 9, 48, 18)
    assert astuple(image.extent) == (-45, 180, 45, -45)
    assert not image.wraps_horizontally
    assert image.compute_bearing(256, 0) == 340.5
    assert image.compute_bearing(1024, 0) == 115.5


@pytest.mark.parametrize("image_format", FORMATS)
@pytest.mark.parametrize(
    ("orientation", "inverse_transform"),
    [
        (3, Image.Transpose.ROTATE_180),
        (6, Image.Transpose.ROTATE_90),
        (8, Image.Transpose.ROTATE_270),
        (5, Image.Transpose.TRANSPOSE),
    ],
)
def test_exif_orientation_is_applied(image_format, orientation, inverse_transform):
    upright = make_noise_image((240, 320))
    image = parse_image(make_image_bytes(upright.transpose(inverse_transform), image_format, orientation=orientation))
    assert (image.width, image.height) == (240, 320)
    assert np.abs(np.asarray(image.decode(1), int) - upright).mean() < 5


@pytest.mark.parametrize(
    ("size", "tags", "expected_extent"),
    [
        ((2048, 1024), {}, (-180, 360, 90, -90)),
        ((8000, 4000), {}, (-180, 360, 90, -90)),
        ((13312, 4000), {}, (-180, 360, 62.96, -45.22)),
        ((5990, 1800), {"xmp": make_gpano_xmp(ProjectionType="equirectangular")}, (-180, 360, 62.96, -45.22)),
        ((2048, 512), {"xmp": make_gpano_xmp(ProjectionType="equirectangular")}, (-180, 360, 45, -45)),
        ((2048, 1024), {"xmp": b"<not xml"}, (-180, 360, 90, -90)),
        ((6000, 4000), {}, None),
        ((2048, 512), {}, None),
        ((2048, 1024), {"exif_tags": {Base.FocalLengthIn35mmFilm: 26}}, None),
        ((2048, 1024), {"xmp": make_gpano_xmp(ProjectionType="cylindrical")}, None),
    ],
)
def test_extent_is_inferred_from_size_and_tags(size, tags, expected_extent):
    extent = parse_image(make_image_bytes(Image.new("L", size), **tags)).extent
    if expected_extent is None:
        assert extent is None
    else:
        assert astuple(extent) == pytest.approx(expected_extent, abs=0.01)


@pytest.mark.parametrize(
    "invalid_tags",
    [
        {GPS.GPSLatitude: (0, 0, 0), GPS.GPSLongitude: (0, 0, 0)},
        {GPS.GPSLatitude: (95, 0, 0)},
        {GPS.GPSLatitude: (IFDRational(0, 0),) * 3},
        {GPS.GPSLongitudeRef: ""},
        {GPS.GPSStatus: "V"},
    ],
)
def test_invalid_position_is_treated_as_missing(invalid_tags):
    assert parse_image(make_image_bytes(gps=make_gps_tags(*LYON) | invalid_tags)).metadata.lat_lon is None


@pytest.mark.parametrize(("tag_value", "expected"), [("0.0", None), ("212", 212), ("-10", 350), ("north", None)])
def test_heading_falls_back_to_the_gpano_pose(tag_value, expected):
    content = make_image_bytes((1024, 512), xmp=make_gpano_xmp(PoseHeadingDegrees=tag_value))
    assert parse_image(content).metadata.heading == expected


def test_bearing_in_a_photo_depends_on_the_focal_length():
    gps = make_gps_tags(*LYON, heading=10)
    with_focal_length = make_image_bytes((600, 400), gps=gps, exif_tags={Base.FocalLengthIn35mmFilm: 18})
    assert parse_image(with_focal_length).compute_bearing(0, 0) == 325
    assert parse_image(make_image_bytes((600, 400), gps=gps)).compute_bearing(0, 0) is None


@pytest.mark.parametrize(
    ("mode", "image_format", "mid_grey"),
    [
        ("I;16", "PNG", 32896),
        ("I;16", "TIFF", 32896),
        ("L", "JPEG", 128),
        ("CMYK", "JPEG", (0, 0, 0, 127)),
        ("RGBA", "PNG", (128,) * 4),
        ("P", "PNG", (128,) * 3),
    ],
)
def test_conversion_to_rgb_preserves_brightness(mode, image_format, mid_grey):
    decoded = parse_image(make_image_bytes(Image.new(mode, (320, 240), mid_grey), image_format)).decode(1)
    assert decoded.getpixel((5, 5)) == pytest.approx((128,) * 3, abs=1)


def test_largest_jpeg_decodes_at_reduced_size():
    assert parse_image(make_image_bytes(Image.new("L", (16384, 8192)))).decode(0.22).size == (4096, 2048)


@pytest.mark.parametrize("size", [(16385, 4000), (12000, 12000), (60000, 60000)])
def test_oversized_image_is_rejected_from_its_header(size):
    content = bytearray(make_image_bytes(kind="PNG"))
    # Overwrite the size in the IHDR chunk, and then its checksum.
    content[16:24] = struct.pack(">II", *size)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(TooLargeError, match="16,384 × 8,192"):
        parse_image(bytes(content))


@pytest.mark.parametrize(
    ("size", "gpano_tags", "message"),
    [
        ((100, 80), None, "too small"),
        ((512, 256), None, "too small"),
        ((4000, 250), None, "too narrow"),
        ((1024, 800), CROP_TAGS, "cropped after"),
        ((1024, 512), CROP_TAGS | {"CroppedAreaTopPixels": 0}, "below the horizon"),
    ],
)
def test_image_that_cannot_show_street_objects_is_rejected(size, gpano_tags, message):
    xmp = make_gpano_xmp(**gpano_tags) if gpano_tags else None
    with pytest.raises(InvalidInputError, match=message):
        parse_image(make_image_bytes(size, xmp=xmp))


def test_unsupported_format_is_rejected():
    gif = io.BytesIO()
    make_noise_image((320, 240)).save(gif, "GIF")
    with pytest.raises(UnsupportedFormatError, match="not a JPEG"):
        parse_image(gif.getvalue())


@pytest.mark.parametrize("image_format", FORMATS)
@pytest.mark.parametrize("fraction", [0, 0.001, 0.3, 0.9])
def test_truncated_file_is_rejected(image_format, fraction):
    content = make_image_bytes(kind=image_format)
    with pytest.raises(InvalidInputError):
        parse_image(content[: int(len(content) * fraction)]).decode(1 / 8)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow warns about the corrupt tags.
@pytest.mark.parametrize("image_format", FORMATS)
def test_corrupt_header_either_decodes_or_raises_invalid_input(image_format):
    content = make_image_bytes(
        kind=image_format, gps=make_gps_tags(*LYON, 10), orientation=6, xmp=make_gpano_xmp(PoseHeadingDegrees=3)
    )
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(150):
        corrupt_bytes = np.frombuffer(content, np.uint8).copy()
        # Some formats store their metadata at the end of the file.
        corrupt_bytes[rng.integers(0, 700, 3) - rng.choice([0, 0, 700])] = rng.integers(0, 256, 3)
        try:
            image = parse_image(corrupt_bytes.tobytes())
            assert image.decode(1).size == (image.width, image.height)
        except InvalidInputError:
            rejected_count += 1
    assert rejected_count > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lat_lon", "heading", "capture_date", "span_deg"),
    [
        ("lyon_1", LYON, 127.6, "2020-12-04", 360),
        ("strasbourg_pulsar_1", (48.59125, 7.750047), 340.56, "2022-08-04", 360),
        ("toulouse_gopromax_1", (43.612243, 1.456385), None, "2023-11-06", 360),
        ("derived_sector_180x90", (48.59125, 7.750047), 340.56, "2022-08-04", 180),
        ("amsterdam_bridge", None, None, None, 360),
        ("lund_01", (55.698167, 13.195389), None, None, None),
    ],
)
def test_metadata_of_real_images(real_data, name, lat_lon, heading, capture_date, span_deg):
    image = parse_image((real_data / "panoramas" / f"{name}.jpg").read_bytes())
    metadata = image.metadata
    assert metadata.lat_lon == (lat_lon and pytest.approx(lat_lon, abs=1e-6))
    assert metadata.heading == heading
    assert (metadata.captured_at and str(metadata.captured_at.date())) == capture_date
    assert (image.extent and image.extent.span_deg) == span_deg
