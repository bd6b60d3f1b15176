"""Division of the street graph into sites: intersections, and the *stretches* of about 100 m between them.

A *chain* is an unbranched path of links. A *span* is the part of a chain that belongs to one site, and a *piece* is a
short, straight part of a span. All chains are laid end to end on one *axis*, in metres, so that cutting them is
arithmetic on sorted arrays.

An array named `a_b` is indexed by `a` and holds `b`: `piece_site[i]` is the site of piece `i`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from streetrisk.arrays import FloatArray, IntArray, label_components, sum_by_group
from streetrisk.geo.geodesy import SegmentIndex, interpolate_points, to_xyz
from streetrisk.geo.streets.graph import Links, build_links
from streetrisk.geo.streets.reader import Streets

_STRETCH_LENGTH_M = 100.0
_APPROACH_LENGTH_M = 20.0  # The part of each arm that belongs to its intersection.
_MAX_PIECE_LENGTH_M = 25.0
_MIN_LINK_LENGTH_M = 0.01
# Junction vertices within the first distance along a street merge into one intersection. If its radius exceeds the
# maximum, its vertices are merged again with the next distance.
_MERGE_DISTANCES_M = (30.0, 20.0, 12.0, 6.0, 0.0)
_MAX_INTERSECTION_RADIUS_M = 45.0


@dataclass(frozen=True)
class Network:
    """A street graph and its sites. The intersections have the lowest site indices."""

    streets: Streets
    links: Links
    arm_counts: IntArray  # [sites], the number of streets that leave an intersection; 0 for a stretch
    chain_sites: IntArray  # [chains, 2], the intersection at each end, or -1 at a dead end
    span_chain: IntArray
    span_site: IntArray
    piece_span: IntArray
    piece_link: IntArray
    piece_fractions: FloatArray  # [pieces, 2], the start and the end as fractions of the link's length
    piece_length_m: FloatArray

    @property
    def site_count(self) -> int:
        return len(self.arm_counts)

    @cached_property
    def piece_site(self) -> IntArray:
        return self.span_site[self.piece_span]

    @cached_property
    def piece_line(self) -> IntArray:
        return self.links.line_indices[self.piece_link]

    @cached_property
    def piece_lon_lat(self) -> FloatArray:
        """The midpoint of each piece, [pieces, 2]."""
        return self.interpolate_along_links(self.piece_fractions.mean(axis=1))

    @cached_property
    def site_length_m(self) -> FloatArray:
        return sum_by_group(self.piece_site, self.piece_length_m, self.site_count)

    @cached_property
    def site_lon_lat(self) -> FloatArray:
        """The piece midpoint nearest to each site's centroid, [sites, 2], so that the point is on a street."""
        offsets = to_xyz(self.piece_lon_lat)
        weighted_sums = sum_by_group(self.piece_site, offsets * self.piece_length_m[:, None], self.site_count)
        offsets -= (weighted_sums / self.site_length_m[:, None])[self.piece_site]
        nearest_pieces = pd.Series(np.einsum("nd,nd->n", offsets, offsets)).groupby(self.piece_site).idxmin()
        return np.asarray(self.piece_lon_lat[nearest_pieces.to_numpy()])

    @cached_property
    def site_xyz(self) -> FloatArray:
        return to_xyz(self.site_lon_lat)

    @cached_property
    def piece_spatial_index(self) -> SegmentIndex:
        starts, ends = (to_xyz(self.interpolate_along_links(fractions)) for fractions in self.piece_fractions.T)
        return SegmentIndex(starts, ends)

    @cached_property
    def adjacent_site_pairs(self) -> IntArray:
        """The pairs of sites that are consecutive along a street, [n, 2]."""
        pairs = np.column_stack([self.span_site[:-1], self.span_site[1:]])
        is_same_chain = self.span_chain[1:] == self.span_chain[:-1]
        return np.asarray(pairs[is_same_chain & (pairs[:, 0] != pairs[:, 1])])

    def build_site_geometries(self) -> np.ndarray:
        """Return each site as a MultiLineString in WGS 84, with one line per span."""
        order = np.argsort(self.piece_site, kind="stable")
        # A span's line consists of the start of each piece, and the end of the last piece.
        last_indices = np.flatnonzero(np.diff(self.piece_span[order], append=-1))
        last_pieces = order[last_indices]
        piece_starts = self.interpolate_along_links(self.piece_fractions[:, 0])[order]
        span_ends = self.interpolate_along_links(self.piece_fractions[:, 1])[last_pieces]
        points = np.insert(piece_starts, last_indices + 1, span_ends, axis=0)
        span_offsets = np.append(0, last_indices + 2 + np.arange(len(last_indices)))
        site_offsets = np.searchsorted(self.piece_site[last_pieces], np.arange(self.site_count + 1))
        geometry_type = shapely.GeometryType.MULTILINESTRING
        return np.asarray(shapely.from_ragged_array(geometry_type, points, (span_offsets, site_offsets)))

    def interpolate_along_links(self, fractions: FloatArray) -> FloatArray:
        """Return the lon/lat point at `fractions`, [pieces], of the length of each piece's link."""
        start_vertices, end_vertices = self.links.end_vertices[self.piece_link].T
        return interpolate_points(self.links.lon_lat[start_vertices], self.links.lon_lat[end_vertices], fractions)


def build_network(streets: Streets) -> Network:
    links = build_links(streets.lines)
    link_axis_m, chain_vertices, chain_length_m = _lay_out_chains(links)
    chain_sites, arm_counts = _find_intersections(links, chain_vertices, chain_length_m)
    span_start_m, span_chain, span_site = _cut_spans(chain_sites, chain_length_m, len(arm_counts))
    stretch_count = int(span_site.max()) + 1 - len(arm_counts)

    # Cut the axis at the start of each link and span, and divide each interval into equal pieces.
    link_order = np.argsort(link_axis_m.min(axis=1))
    link_start_m = link_axis_m.min(axis=1)[link_order]
    cuts_m = np.unique(np.round(np.concatenate([link_start_m, span_start_m, [chain_length_m.sum()]]), 4))
    interval_length_m = np.diff(cuts_m)
    piece_counts = np.ceil(interval_length_m / _MAX_PIECE_LENGTH_M).astype(np.int64)
    piece_interval, index_in_interval, count_in_interval = expand_counts(piece_counts)
    piece_length_m = interval_length_m[piece_interval] / count_in_interval
    piece_middle_m = cuts_m[piece_interval] + (index_in_interval + 0.5) * piece_length_m

    piece_link = link_order[_find_intervals(link_start_m, piece_middle_m)]
    link_from_m, link_to_m = link_axis_m[piece_link].T
    piece_fractions = np.column_stack(
        [(piece_middle_m + side * piece_length_m - link_from_m) / (link_to_m - link_from_m) for side in (-0.5, 0.5)]
    )
    return Network(
        streets=streets,
        links=links,
        arm_counts=np.pad(arm_counts, (0, stretch_count)),
        chain_sites=chain_sites,
        span_chain=span_chain,
        span_site=span_site,
        piece_span=_find_intervals(span_start_m, piece_middle_m),
        piece_link=piece_link,
        piece_fractions=np.clip(piece_fractions, 0, 1),
        piece_length_m=piece_length_m,
    )


def expand_counts(counts: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Split item `i` into `counts[i]` parts. Return each part's item, its index in the item, and the item's count."""
    part_item = np.repeat(np.arange(len(counts)), counts)
    item_starts = np.cumsum(counts) - counts
    return part_item, np.arange(len(part_item)) - item_starts[part_item], counts[part_item]


def _find_intervals(sorted_starts_m: FloatArray, positions_m: FloatArray) -> IntArray:
    """Return the index of the interval that contains each position on the axis."""
    return np.maximum(np.searchsorted(sorted_starts_m, positions_m) - 1, 0)


def _lay_out_chains(links: Links) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return the axis positions of each link's ends, [links, 2], and each chain's end vertices and length."""
    vertex_count = len(links.lon_lat)
    link_length_m = np.maximum(links.compute_lengths_m(), _MIN_LINK_LENGTH_M)
    is_chain_end = links.compute_degrees() != 2
    # An isolated ring has no end, so its first vertex becomes one.
    vertex_component = label_components(vertex_count, *links.end_vertices.T)
    _, first_vertices = np.unique(vertex_component, return_index=True)
    is_ring = np.bincount(vertex_component, is_chain_end) == 0
    is_chain_end[first_vertices[is_ring]] = True

    # Each link gets a new, terminal node in place of a chain end, which makes each chain a separate component.
    is_terminal = is_chain_end[links.end_vertices]
    terminal_vertex = links.end_vertices[is_terminal]
    link_nodes = links.end_vertices.copy()
    link_nodes[is_terminal] = vertex_count + np.arange(len(terminal_vertex))
    node_count = vertex_count + len(terminal_vertex)
    node_component = label_components(node_count, *link_nodes.T)
    chain_terminals = np.argsort(node_component[vertex_count:], kind="stable").reshape(-1, 2)
    start_nodes, end_nodes = (vertex_count + chain_terminals).T

    graph = coo_array((link_length_m, link_nodes.T.astype(np.int32)), shape=(node_count, node_count)).tocsr()
    node_offset_m = dijkstra(graph, directed=False, indices=start_nodes, min_only=True)
    chain_length_m = node_offset_m[end_nodes]
    chain_start_m = np.cumsum(chain_length_m) - chain_length_m
    link_chain = np.searchsorted(node_component[start_nodes], node_component[link_nodes[:, 0]])
    link_axis_m = node_offset_m[link_nodes] + chain_start_m[link_chain, None]
    return link_axis_m, terminal_vertex[chain_terminals], chain_length_m


def _find_intersections(
    links: Links, chain_vertices: IntArray, chain_length_m: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return the intersection at each end of each chain, or -1 at a dead end, and each intersection's arm count."""
    junction_vertices = np.flatnonzero(links.compute_degrees() >= 3)
    junction_count = len(junction_vertices)
    vertex_junction = np.full(len(links.lon_lat), -1)
    vertex_junction[junction_vertices] = np.arange(junction_count)
    chain_junctions = vertex_junction[chain_vertices]
    joins_two_junctions = (chain_junctions >= 0).all(axis=1)
    xyz = to_xyz(links.lon_lat[junction_vertices])

    # The extra last element is what a dead end's index of -1 reads.
    merge_distance_m = np.zeros(junction_count + 1)
    is_oversized = np.ones(junction_count, bool)
    for distance_m in _MERGE_DISTANCES_M:
        merge_distance_m[:-1][is_oversized] = distance_m
        is_merged = joins_two_junctions & (chain_length_m <= merge_distance_m[chain_junctions[:, 0]])
        junction_site = label_components(junction_count, *chain_junctions[is_merged].T)
        site_junction_counts = np.bincount(junction_site)
        centroids = sum_by_group(junction_site, xyz, len(site_junction_counts)) / site_junction_counts[:, None]
        radii_m = np.linalg.norm(xyz - centroids[junction_site], axis=1)
        is_oversized = np.isin(junction_site, junction_site[radii_m > _MAX_INTERSECTION_RADIUS_M])
        if not is_oversized.any():
            break

    chain_sites = np.append(junction_site, -1)[chain_junctions]
    # A short chain that starts and ends at one intersection is inside it, and is not an arm.
    is_internal = (chain_sites[:, 0] == chain_sites[:, 1]) & (chain_length_m < _STRETCH_LENGTH_M)
    arm_sites = chain_sites[~is_internal].ravel()
    arm_counts = np.bincount(arm_sites[arm_sites >= 0], minlength=len(site_junction_counts))
    return chain_sites, np.maximum(arm_counts, 1)


def _cut_spans(
    chain_sites: IntArray, chain_length_m: FloatArray, intersection_count: int
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return each span's start on the axis, its chain and its site, in axis order."""
    has_intersection = chain_sites >= 0
    approach_counts = has_intersection.sum(axis=1)
    # The rest of a short chain would be too small for a site, so its intersections divide all of it.
    is_short = (approach_counts > 0) & (chain_length_m < (approach_counts + 1) * _APPROACH_LENGTH_M)
    approach_length_m = np.where(is_short, chain_length_m / np.maximum(approach_counts, 1), _APPROACH_LENGTH_M)
    end_approach_m = approach_length_m[:, None] * has_intersection
    interior_length_m = chain_length_m - end_approach_m.sum(axis=1)
    stretch_counts = np.maximum(np.round(interior_length_m / _STRETCH_LENGTH_M), 1).astype(np.int64)
    stretch_counts[is_short] = 0
    stretch_length_m = interior_length_m / np.maximum(stretch_counts, 1)

    span_chain, index_in_chain, count_in_chain = expand_counts(stretch_counts + approach_counts)
    is_start_approach = (index_in_chain == 0) & has_intersection[span_chain, 0]
    is_end_approach = (index_in_chain == count_in_chain - 1) & has_intersection[span_chain, 1]
    preceding_stretch_counts = index_in_chain - has_intersection[span_chain, 0]
    offset_m = end_approach_m[span_chain, 0] + preceding_stretch_counts * stretch_length_m[span_chain]
    chain_start_m = np.cumsum(chain_length_m) - chain_length_m
    span_start_m = chain_start_m[span_chain] + np.where(is_start_approach, 0, offset_m)

    stretch_sites = intersection_count + np.cumsum(~is_start_approach & ~is_end_approach) - 1
    span_site = np.select(
        [is_start_approach, is_end_approach], [chain_sites[span_chain, 0], chain_sites[span_chain, 1]], stretch_sites
    )
    return span_start_m, span_chain, span_site
