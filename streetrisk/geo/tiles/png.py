"""Rasterisation of geometries as a PNG tile."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw

from streetrisk.geo.tiles.geometry import GeometryArray
from streetrisk.geo.tiles.grid import EXTENT

TILE_PX = 256

# Pillow does not anti-alias, so the tile is drawn larger and scaled down.
_OVERSAMPLING = 3
# Keeps coordinates positive, because Pillow rounds negative ones in the opposite direction.
_MARGIN_PX = 16


def draw_tile(
    geometries: GeometryArray | None,
    colours: Sequence[str | None] = (),
    widths_px: Sequence[float] = (),
    order: Sequence[int] = (),
) -> bytes:
    """Draw `geometries`, which are in tile coordinates, and return the PNG.

    The other arguments are indexed by feature. A higher `order` is drawn on top, and a colour of None is not drawn.
    """
    size = TILE_PX * _OVERSAMPLING
    margin = _MARGIN_PX * _OVERSAMPLING
    image = Image.new("RGBA", (size + 2 * margin, size + 2 * margin))
    if geometries is not None:
        draw = ImageDraw.Draw(image)
        coordinates = (geometries.points * size / EXTENT + margin).ravel().tolist()
        parts = zip(
            geometries.feature_indices.tolist(),
            geometries.part_starts.tolist(),
            geometries.part_sizes.tolist(),
            strict=True,
        )
        for feature_index, start, point_count in sorted(parts, key=lambda part: order[part[0]]):
            colour = colours[feature_index]
            if colour is None:
                continue
            xy = coordinates[2 * start : 2 * (start + point_count)]
            width = widths_px[feature_index] * _OVERSAMPLING
            if geometries.kind == "polygon":
                draw.polygon(xy, fill=colour)
            elif geometries.kind == "line":
                draw.line(xy, fill=colour, width=round(width), joint="curve")
            else:
                draw.circle(xy, radius=width / 2, fill=colour, outline="white", width=_OVERSAMPLING)
    tile = image.reduce(_OVERSAMPLING, box=(margin, margin, margin + size, margin + size))
    buffer = io.BytesIO()
    tile.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
