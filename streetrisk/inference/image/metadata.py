"""Position, pose and capture time from an image's EXIF and XMP tags. An invalid tag is treated as missing."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base


@dataclass(frozen=True)
class ImageMetadata:
    lat_lon: tuple[float, float] | None = None
    heading: float | None = None
    """Degrees clockwise from north, at the centre of the photo or of the uncropped panorama."""
    captured_at: datetime | None = None
    """The camera's local time, with no time zone."""
    focal_length_35mm: float | None = None
    pitch_deg: float = 0
    """The elevation of a panorama's centre above the horizon."""
    roll_deg: float = 0
    """A panorama's rotation about its centre. It is positive if the camera's right side is lower."""


def read_xmp(image: Image.Image) -> dict[str, str]:
    """Return the XMP properties by name, whether they are written as attributes or as elements."""
    try:
        return dict(_iter_leaves(image.getxmp()))  # type: ignore[attr-defined,unused-ignore]
    except (SyntaxError, ValueError, RecursionError):
        return {}


def _iter_leaves(node: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _iter_leaves(child, key)
    elif isinstance(node, list):
        for child in node:
            yield from _iter_leaves(child, name)
    elif isinstance(node, str):
        yield name, node.strip()


def read_metadata(image: Image.Image, xmp: dict[str, str]) -> ImageMetadata:
    exif = image.getexif()
    gps_tags = exif.get_ifd(IFD.GPSInfo)
    exif_tags = exif.get_ifd(IFD.Exif)
    heading = parse_number(gps_tags.get(GPS.GPSImgDirection))
    if heading is None:
        heading = parse_number(xmp.get("GPSImgDirection"))
    if heading is None:
        # Cameras without a compass write a pose heading of exactly 0.
        heading = parse_number(xmp.get("PoseHeadingDegrees")) or None
    date_tags = (exif_tags.get(Base.DateTimeOriginal), xmp.get("FirstPhotoDate"), gps_tags.get(GPS.GPSDateStamp))
    return ImageMetadata(
        lat_lon=_parse_position(gps_tags) or _parse_position(_convert_xmp_position(xmp)),
        heading=None if heading is None else heading % 360,
        captured_at=next(filter(None, map(_parse_datetime, date_tags)), None),
        focal_length_35mm=parse_number(exif_tags.get(Base.FocalLengthIn35mmFilm)) or None,
        pitch_deg=parse_number(xmp.get("PosePitchDegrees")) or 0,
        roll_deg=parse_number(xmp.get("PoseRollDegrees")) or 0,
    )


def parse_number(value: Any) -> float | None:
    """Return `value`, which may be an XMP rational such as `90/1`, as a finite float, or None if it is not one."""
    try:
        numerator, _, denominator = value.partition("/") if isinstance(value, str) else (value, "", "")
        number = float(numerator) / float(denominator or 1)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) else None


def _convert_xmp_position(xmp: dict[str, str]) -> dict[int, Any]:
    """Convert XMP's `50,15.0N` or `50,15,0N` to EXIF tags."""
    gps_tags: dict[int, Any] = {}
    for tag, hemisphere_tag in ((GPS.GPSLatitude, GPS.GPSLatitudeRef), (GPS.GPSLongitude, GPS.GPSLongitudeRef)):
        text = xmp.get(tag.name, "")
        gps_tags[tag] = tuple(text[:-1].split(","))
        gps_tags[hemisphere_tag] = text[-1:]
    return gps_tags | {GPS.GPSStatus: xmp.get("GPSStatus")}


def _parse_position(gps_tags: dict[int, Any]) -> tuple[float, float] | None:
    lat = _parse_degrees(gps_tags.get(GPS.GPSLatitude), gps_tags.get(GPS.GPSLatitudeRef), {"N": 1, "S": -1})
    lon = _parse_degrees(gps_tags.get(GPS.GPSLongitude), gps_tags.get(GPS.GPSLongitudeRef), {"E": 1, "W": -1})
    # A receiver without a fix writes zeros, or the status "V" (void).
    if lat is None or lon is None or (lat, lon) == (0, 0) or gps_tags.get(GPS.GPSStatus) == "V":
        return None
    return (lat, lon) if abs(lat) <= 90 and abs(lon) <= 180 else None


def _parse_degrees(value: Any, hemisphere: Any, hemisphere_signs: dict[str, int]) -> float | None:
    """Convert degrees, minutes and seconds, or one number, to signed decimal degrees."""
    components = [parse_number(component) for component in (value if isinstance(value, tuple) else (value,))]
    # A receiver that writes decimal minutes may leave the seconds as 0/0.
    if len(components) == 3 and components[1] is not None and getattr(value[2], "numerator", None) == 0:
        components[2] = 0
    sign = hemisphere_signs.get(str(hemisphere).strip("\0 ")[:1].upper())
    if sign is None or None in components:
        return None
    return sign * sum(abs(component or 0) / 60.0**index for index, component in enumerate(components))


def _parse_datetime(text: Any) -> datetime | None:
    """Parse EXIF's `2020:12:04 09:48:18`, or the ISO 8601 that many programs write instead."""
    try:
        iso_text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", str(text).strip("\0 "))
        return datetime.fromisoformat(iso_text).replace(tzinfo=None, microsecond=0)
    except ValueError:
        return None
