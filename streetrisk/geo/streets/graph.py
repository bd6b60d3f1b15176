"""The street graph. A *link* joins two consecutive vertices of a line, and overlapping lines share their links."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from streetrisk.arrays import FloatArray, IntArray
from streetrisk.errors import InvalidInputError, TooLargeError
from streetrisk.geo.geodesy import to_xyz

MAX_NETWORK_KM = 300_000

_GRID_STEPS_PER_DEGREE = 1_000_000  # Points that round to the same 11 cm are one vertex.
_SNAP_TOLERANCE_DEG = 1e-5  # about 1 m
_MAX_STRAIGHT_COSINE = -0.7  # Two links at an angle above about 135° continue each other.


@dataclass(frozen=True)
class Links:
    """The vertices and links of a street graph. A line index is a row position in `Streets.lines`."""

    lon_lat: FloatArray  # [vertices, 2]
    end_vertices: IntArray  # [links, 2]
    line_indices: IntArray  # [links], the line of the highest road class that contains the link
    line_link_pairs: IntArray  # [n, 2], each line with each of its links

    def compute_degrees(self) -> IntArray:
        """Return the number of links at each vertex."""
        return np.bincount(self.end_vertices.ravel(), minlength=len(self.lon_lat))

    def compute_lengths_m(self) -> FloatArray:
        """Return each link's length. Raise `TooLargeError` if the total exceeds `MAX_NETWORK_KM`."""
        xyz = to_xyz(self.lon_lat)
        lengths_m: FloatArray = np.linalg.norm(xyz[self.end_vertices[:, 0]] - xyz[self.end_vertices[:, 1]], axis=1)
        total_km = lengths_m.sum() / 1000
        if total_km > MAX_NETWORK_KM:
            raise TooLargeError(
                f"The streets are {total_km:,.0f} km long, and the limit is {MAX_NETWORK_KM:,} km. "
                "Check the CRS, or clip the file to the study area.",
                code="network_too_large",
            )
        return lengths_m


def build_links(lines: gpd.GeoDataFrame) -> Links:
    """Connect lines that share a vertex, or where one ends on the other. Lines that only cross are an overpass."""
    geometries = lines.geometry.to_numpy()
    ranks = lines["rank"].to_numpy()
    levels = lines["level"].to_numpy()
    links = _link_shared_vertices(geometries, ranks)
    snapped_geometries = _snap_dangling_ends(geometries, levels, links)
    if snapped_geometries is not None:
        links = _link_shared_vertices(snapped_geometries, ranks)
    return _separate_overpasses(links, levels)


def _link_shared_vertices(geometries: np.ndarray, ranks: IntArray) -> Links:
    if (shapely.get_num_geometries(geometries) > 1).any():
        parts, part_line = shapely.get_parts(geometries, return_index=True)
    else:
        parts, part_line = geometries, np.arange(len(geometries))
    points, point_part = shapely.get_coordinates(parts, return_index=True)
    grid = np.round((points + np.array([180, 90])) * _GRID_STEPS_PER_DEGREE).astype(np.int64)
    # The modulo makes longitudes -180 and 180 one vertex.
    point_keys = ((grid[:, 0] % (360 * _GRID_STEPS_PER_DEGREE)) << 32) | grid[:, 1]
    _, vertex_point, point_vertex = np.unique(point_keys, return_index=True, return_inverse=True)

    segment_starts = np.flatnonzero((point_part[:-1] == point_part[1:]) & (point_vertex[:-1] != point_vertex[1:]))
    if not len(segment_starts):
        raise InvalidInputError("Every street is shorter than 10 cm. Check the file's CRS.", code="degenerate_streets")
    # `np.unique` picks the first of equal segments, which this order makes the one of the highest road class.
    segment_starts = segment_starts[np.argsort(ranks[part_line[point_part[segment_starts]]], kind="stable")]
    segment_line = part_line[point_part[segment_starts]]
    segment_ends = np.sort(np.column_stack([point_vertex[segment_starts], point_vertex[segment_starts + 1]]), axis=1)
    segment_keys = _encode_pairs(segment_ends[:, 0], segment_ends[:, 1], len(vertex_point))
    _, link_segment, segment_link = np.unique(segment_keys, return_index=True, return_inverse=True)
    return Links(
        lon_lat=points[vertex_point],
        end_vertices=segment_ends[link_segment],
        line_indices=segment_line[link_segment],
        line_link_pairs=np.column_stack([segment_line, segment_link]),
    )


def _snap_dangling_ends(geometries: np.ndarray, levels: IntArray, links: Links) -> np.ndarray | None:
    """Insert a vertex in each line on which another line ends, as in hand-drawn networks. Return None if none does."""
    end_link, end_side = np.nonzero(links.compute_degrees()[links.end_vertices] == 1)
    end_points = shapely.points(links.lon_lat[links.end_vertices[end_link, end_side]])
    target_line, end_index = shapely.STRtree(end_points).query(geometries, "dwithin", distance=_SNAP_TOLERANCE_DEG)
    source_line = links.line_indices[end_link[end_index]]

    # An end is always near the lines that contain its link, so they are not targets.
    link_count = len(links.end_vertices)
    containing_pairs = links.line_link_pairs[np.isin(links.line_link_pairs[:, 1], end_link)]
    contains_end = np.isin(
        _encode_pairs(target_line, end_link[end_index], link_count),
        _encode_pairs(containing_pairs[:, 0], containing_pairs[:, 1], link_count),
    )
    snaps = pd.DataFrame({"target": target_line, "source": source_line, "end": end_index})
    snaps = snaps[~contains_end & (levels[target_line] == levels[source_line])]

    # Two ends near each other would exchange positions, so only one of them is moved.
    targets, sources = snaps["target"].to_numpy(), snaps["source"].to_numpy()
    line_count = len(geometries)
    is_mutual = np.isin(_encode_pairs(targets, sources, line_count), _encode_pairs(sources, targets, line_count))
    snaps = snaps[~is_mutual | (sources < targets)].sort_values("target")
    if snaps.empty:
        return None

    changed_lines, snap_group = np.unique(snaps["target"], return_inverse=True)
    new_vertices = shapely.multipoints(end_points[snaps["end"]], indices=snap_group)
    snapped_geometries = geometries.copy()
    snapped_geometries[changed_lines] = shapely.snap(geometries[changed_lines], new_vertices, _SNAP_TOLERANCE_DEG)
    return snapped_geometries


def _separate_overpasses(links: Links, levels: IntArray) -> Links:
    """Give a separate vertex to a bridge or tunnel that runs straight through a four-way vertex.

    Some files split every line at every crossing, also where the lines are on different levels.
    """
    is_grade_separated = levels[links.line_indices] != 0
    link, side = np.nonzero(is_grade_separated[:, None] & (links.compute_degrees()[links.end_vertices] == 4))
    vertex = links.end_vertices[link, side]
    # Keep the vertices with exactly two such links, and put those two in consecutive rows.
    order = np.argsort(vertex, kind="stable")
    order = order[np.bincount(vertex, minlength=1)[vertex[order]] == 2]
    link, side, vertex = link[order], side[order], vertex[order]

    directions = to_xyz(links.lon_lat[links.end_vertices[link, 1 - side]]) - to_xyz(links.lon_lat[vertex])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    cosines = (directions[::2] * directions[1::2]).sum(axis=1)
    is_straight = np.repeat(cosines < _MAX_STRAIGHT_COSINE, 2)

    end_vertices = links.end_vertices.copy()
    end_vertices[link[is_straight], side[is_straight]] = len(links.lon_lat) + np.arange(is_straight.sum()) // 2
    lon_lat = np.vstack([links.lon_lat, links.lon_lat[vertex[is_straight][::2]]])
    return Links(lon_lat, end_vertices, links.line_indices, links.line_link_pairs)


def _encode_pairs(first: IntArray, second: IntArray, second_count: int) -> IntArray:
    """Encode each pair of indices as one integer. All of `second` must be below `second_count`."""
    return first * second_count + second
