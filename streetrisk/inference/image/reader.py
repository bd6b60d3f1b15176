"""Image parsing, validation against the size limits, and decoding at a reduced scale."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

from streetrisk.errors import InvalidInputError, TooLargeError, UnsupportedFormatError
from streetrisk.inference.image.directions import Vectors, build_tilt_rotation, to_directions
from streetrisk.inference.image.metadata import ImageMetadata, read_metadata, read_xmp
from streetrisk.inference.image.sphere import EquirectangularExtent, Projection, build_centred_extent, infer_extent

MAX_IMAGE_BYTES = 512 * 2**20
_MAX_SIDE_PX = 16_384
_MAX_PIXEL_COUNT = 16_384 * 8192
_MIN_SIDE_PX = 200
_MIN_PX_PER_DEGREE = 1024 / 360
_MAX_ASPECT_RATIO = 12
_MIN_HORIZON_MARGIN_DEG = 10
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF")
_SIZE_LIMIT_HINT = f"The limit is {_MAX_SIDE_PX:,} × {_MAX_PIXEL_COUNT // _MAX_SIDE_PX:,} pixels. Scale the image down."
_FILM_DIAGONAL_MM = math.hypot(36, 24)
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
# A smaller tilt is within the tolerance of the filters, and not worth resampling the image for.
_MIN_TILT_DEG = 1
_FOV_RANGES_DEG = {"perspective": (10, 170), "equirectangular": (10, 360)}

# Pillow's decompression bomb check would warn about panoramas that are within our limit.
Image.MAX_IMAGE_PIXELS = _MAX_PIXEL_COUNT


@dataclass(frozen=True)
class SourceImage:
    """An encoded image with its parsed header. Sizes and coordinates are those after any EXIF rotation."""

    content: bytes = field(repr=False)
    width: int
    height: int
    extent: EquirectangularExtent | None = None
    """None for a perspective photo."""
    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    is_extent_assumed: bool = False
    """Whether only the aspect ratio indicates that the image is a panorama."""

    @property
    def focal_length_px(self) -> float | None:
        if not self.metadata.focal_length_35mm:
            return None
        return self.metadata.focal_length_35mm / _FILM_DIAGONAL_MM * math.hypot(self.width, self.height)

    @property
    def tilt_rotation(self) -> Vectors | None:
        """The matrix from the camera's directions to level ones. None for a photo or a level panorama."""
        if self.extent is None:
            return None
        rotation = build_tilt_rotation(self.metadata.pitch_deg, self.metadata.roll_deg)
        return rotation if rotation[2, 2] < math.cos(math.radians(_MIN_TILT_DEG)) else None

    @property
    def wraps_horizontally(self) -> bool:
        """Whether the left and right edges meet, at the seam of a 360° panorama."""
        return self.extent is not None and self.extent.wraps_horizontally

    def decode(self, scale: float) -> Image.Image:
        """Decode to upright RGB, at `scale` times the full size or larger. JPEG is much faster below 0.5."""
        with _open_image(self.content) as image:
            image.draft("RGB", (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):
                # A direct conversion clips 16-bit grey to white.
                return image.convert("I").point(lambda value: value / 257).convert("RGB")
            if image.mode == "P":
                # Pillow warns if a palette's transparency is dropped in one step.
                return image.convert("RGBA").convert("RGB")
            return image.convert("RGB")

    def compute_bearing(self, x: float, y: float) -> float | None:
        """Return the bearing of pixel (`x`, `y`) in degrees clockwise from north, or None if the metadata lacks it."""
        if self.metadata.heading is None:
            return None
        if self.extent and (rotation := self.tilt_rotation) is not None:
            direction = to_directions(self.extent, np.array(x / self.width), np.array(y / self.height))
            right, forward, _ = rotation @ direction
            azimuth_deg = math.degrees(math.atan2(right, forward))
        elif self.extent:
            azimuth_deg = self.extent.left_deg + self.extent.span_deg * x / self.width
        elif focal_length_px := self.focal_length_px:
            azimuth_deg = math.degrees(math.atan2(x - self.width / 2, focal_length_px))
        else:
            return None
        return round(self.metadata.heading + azimuth_deg, 1) % 360


def parse_image(content: bytes, projection: Projection | None = None, fov_deg: float | None = None) -> SourceImage:
    """Parse and validate the header and the metadata. Corrupt pixel data raises only in `SourceImage.decode`.

    `projection` and the horizontal field of view `fov_deg` override the tags and the aspect ratio.
    """
    _check_byte_count(len(content))
    with _open_image(content) as image:
        width, height = image.size
        if max(width, height) > _MAX_SIDE_PX or width * height > _MAX_PIXEL_COUNT:
            raise TooLargeError(
                f"The image is {width:,} × {height:,} pixels. {_SIZE_LIMIT_HINT}", code="image_too_large"
            )
        if image.mode in ("I", "F"):
            raise UnsupportedFormatError("The image has 32-bit samples. Save it with 8 or 16 bits per channel.")
        # Pillow already reports a TIFF's size after rotation.
        if image.format != "TIFF" and image.getexif().get(Base.Orientation) in _AXIS_SWAPPING_ORIENTATIONS:
            width, height = height, width
        xmp = read_xmp(image)
        metadata = read_metadata(image, xmp)
    source_image = _apply_projection(SourceImage(content, width, height, None, metadata), xmp, projection, fov_deg)
    _check_coverage(source_image)
    return source_image


def _apply_projection(
    image: SourceImage, xmp: dict[str, str], projection: Projection | None, fov_deg: float | None
) -> SourceImage:
    if fov_deg is not None:
        _check_fov(projection, fov_deg)
    if projection == "perspective":
        if fov_deg is None:
            return image
        focal_length_px = image.width / 2 / math.tan(math.radians(fov_deg / 2))
        focal_length_35mm = focal_length_px / math.hypot(image.width, image.height) * _FILM_DIAGONAL_MM
        return replace(image, metadata=replace(image.metadata, focal_length_35mm=focal_length_35mm))
    if projection == "equirectangular":
        tags = xmp | {"ProjectionType": projection}
        extent = None if fov_deg else infer_extent(image.width, image.height, tags, image.metadata)
        return replace(image, extent=extent or build_centred_extent(image.width / image.height, fov_deg or 360))
    extent = infer_extent(image.width, image.height, xmp, image.metadata)
    is_tagged = "ProjectionType" in xmp or "FullPanoWidthPixels" in xmp
    return replace(image, extent=extent, is_extent_assumed=extent is not None and not is_tagged)


def _check_fov(projection: Projection | None, fov_deg: float) -> None:
    if projection is None:
        raise InvalidInputError(
            "`fov_deg` needs `projection=perspective` or `projection=equirectangular`.",
            parameters=["fov_deg", "projection"],
        )
    minimum, maximum = _FOV_RANGES_DEG[projection]
    if not minimum <= fov_deg <= maximum:
        raise InvalidInputError(
            f"Invalid `fov_deg`: {fov_deg:g}. Expected {minimum} to {maximum} for the {projection} projection.",
            parameters=["fov_deg"],
        )


def read_image_bytes(path: Path) -> bytes:
    try:
        _check_byte_count(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"The file can't be read: {error.strerror}.") from error


def _check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_IMAGE_BYTES:
        raise TooLargeError(
            f"The file is larger than {MAX_IMAGE_BYTES >> 20} MB. Save it as a JPEG.", code="image_too_large"
        )


def _check_coverage(image: SourceImage) -> None:
    """Reject an image in which nothing could be detected, since the result would look like an empty street."""
    short_side, long_side = sorted((image.width, image.height))
    extent = image.extent
    is_low_resolution = extent is not None and image.width < extent.span_deg * _MIN_PX_PER_DEGREE
    if is_low_resolution and image.is_extent_assumed and short_side >= _MIN_SIDE_PX:
        raise InvalidInputError(
            f"The image has the aspect ratio of a panorama, but at {image.width} × {image.height} pixels it is too "
            "small for one, which needs 1,024 pixels per 360°. If it is a photo, set `projection=perspective`.",
            code="ambiguous_projection",
            parameters=["projection"],
        )
    if short_side < _MIN_SIDE_PX or long_side > _MAX_ASPECT_RATIO * short_side or is_low_resolution:
        raise InvalidInputError(
            f"At {image.width} × {image.height} pixels the image is too small or too narrow to show street objects. "
            f"It needs at least {_MIN_SIDE_PX} pixels per side, an aspect ratio of at most {_MAX_ASPECT_RATIO}:1, and "
            "1,024 pixels per 360°.",
            code="image_too_small",
        )
    if extent and min(extent.top_deg, -extent.bottom_deg) < _MIN_HORIZON_MARGIN_DEG:
        raise InvalidInputError(
            f"The panorama's GPano tags give elevations from {extent.bottom_deg:.0f}° to {extent.top_deg:.0f}°. It "
            f"must extend {_MIN_HORIZON_MARGIN_DEG}° above and below the horizon to show the street.",
            code="horizon_not_covered",
        )


def _list_formats(content: bytes) -> tuple[str, ...]:
    if content[4:8] != b"ftyp":
        return _FORMATS
    # Imported here, because GPU hosts that only train lack the plugin.
    from pillow_heif import register_heif_opener

    register_heif_opener()
    return ("HEIF",)


@contextmanager
def _open_image(content: bytes) -> Iterator[Image.Image]:
    """Open `content`, and translate the errors that Pillow raises while it is open."""
    if not content:
        raise InvalidInputError("The file is empty.", code="empty_file")
    try:
        with Image.open(io.BytesIO(content), formats=_list_formats(content)) as image:
            yield image
    except UnidentifiedImageError as error:
        raise UnsupportedFormatError(
            "The file is not a JPEG, PNG, WebP, TIFF or HEIC image, or its header is corrupt."
        ) from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooLargeError(f"The image has too many pixels. {_SIZE_LIMIT_HINT}", code="image_too_large") from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, struct.error) as error:
        raise InvalidInputError(
            f"The image is truncated or corrupt ({error}). Copy it again from its source.", code="corrupt_image"
        ) from error
