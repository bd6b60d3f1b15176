"""Rendering of detections on their image."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Protocol

from PIL import Image, ImageDraw, ImageFont

from streetrisk.inference.image.reader import SourceImage

_MAX_SIDE_PX = 4096
_LABEL_COLOURS = {
    "traffic_sign": "#ff5c5c", "traffic_light": "#ffa52e", "crossing_sign": "#4de1ff", "stop_sign": "#ff6bf0",
    "sidewalk": "#8fa8ff", "crosswalk": "#3dffb0", "lane_marking": "#fff04d", "trees": "#8fd14f",
    "parked_vehicles": "#ffffff",
}  # fmt: skip


class LabelledBox(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def score(self) -> float: ...
    @property
    def box(self) -> Sequence[float]: ...


def draw_detections(image: SourceImage, detections: Iterable[LabelledBox]) -> Image.Image:
    """Return the upright image, at most 4,096 pixels a side, with a labelled box for each detection."""
    scale = min(_MAX_SIDE_PX / max(image.width, image.height), 1)
    canvas = image.decode(scale).resize((round(image.width * scale), round(image.height * scale)))
    draw = ImageDraw.Draw(canvas)
    font_size = max(round(max(canvas.size) / 200), 11)
    font = ImageFont.load_default(font_size)
    line_width = max(font_size // 7, 2)
    for detection in sorted(detections, key=lambda detection: detection.score):
        colour = _select_colour(detection.label)
        caption = f"{detection.label} {detection.score:.2f}"
        x1, y1, x2, y2 = (value * scale for value in detection.box)
        crosses_seam = image.wraps_horizontally and x2 > canvas.width
        for offset in (0, canvas.width) if crosses_seam else (0,):
            draw.rectangle((x1 - offset, y1, x2 - offset, y2), outline=colour, width=line_width)
            caption_xy = max(x1 - offset, 0), max(y1 - font_size - 2, 0)
            draw.text(caption_xy, caption, colour, font, stroke_width=2, stroke_fill="black")
    return canvas


def _select_colour(label: str) -> str:
    fallback_hue = zlib.crc32(label.encode()) % 360
    return _LABEL_COLOURS.get(label, f"hsl({fallback_hue}, 90%, 70%)")
