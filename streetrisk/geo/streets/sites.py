"""Names of sites, and their grouping into named corridors."""

import numpy as np
import pandas as pd

from streetrisk.arrays import FloatArray, IntArray, label_components
from streetrisk.geo.streets.network import Network
from streetrisk.geo.streets.reader import ROAD_CLASSES, UNKNOWN_RANK

_CORRIDOR_LENGTH_M = 800.0
_STREET_ORDER_LENGTH_CAP_M = 30


def list_site_lines(network: Network) -> pd.DataFrame:
    """Return one row for each line of each site, with `site`, `line`, `length_m`, `id`, `street` and `rank`."""
    pieces = pd.DataFrame({"site": network.piece_site, "line": network.piece_line, "length_m": network.piece_length_m})
    site_lines = pieces.groupby(["site", "line"], as_index=False).sum()
    attributes = network.streets.lines[["id", "name", "rank"]].iloc[site_lines["line"]].reset_index(drop=True)
    return site_lines.join(attributes.rename(columns={"name": "street"}))


def list_site_streets(site_lines: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each named street of each site, with `site`, `street` and `priority`.

    A site's main street has priority 0. The streets are ordered by road class, and then by length.
    """
    streets = site_lines.groupby(["site", "street"], as_index=False).agg(
        rank=("rank", "min"), length_m=("length_m", "sum")
    )
    # Lengths are capped and rounded, so that two similar streets sort by name at every intersection.
    streets["length_key"] = -(streets["length_m"] / _STREET_ORDER_LENGTH_CAP_M).clip(upper=1).round(1)
    streets = streets.sort_values(["site", "rank", "length_key"], kind="stable")
    return streets.assign(priority=streets.groupby("site").cumcount())[["site", "street", "priority"]]


def name_sites(network: Network, site_lines: pd.DataFrame, site_streets: pd.DataFrame) -> pd.DataFrame:
    """Return each site's `kind`, `name`, main `street` and `road_class`."""
    sites = np.arange(network.site_count)
    is_intersection = network.arm_counts > 0
    ranks = site_lines.groupby("site")["rank"].min().reindex(sites, fill_value=UNKNOWN_RANK)
    road_classes = pd.Series(pd.array(ROAD_CLASSES, dtype="str").take(ranks.to_numpy()))
    main_streets = _get_streets_by_priority(site_streets, 0, sites)

    intersection_names = main_streets + " & " + _get_streets_by_priority(site_streets, 1, sites)
    intersection_names = intersection_names.fillna("Junction on " + main_streets).fillna("Junction of unnamed streets")

    site_chain = np.zeros(len(sites), np.int64)
    site_chain[network.span_site] = network.span_chain
    start_sites, end_sites = network.chain_sites[site_chain].T
    fallback_streets = ("Unnamed " + road_classes.str.replace("_street", "") + " street").str.replace("unknown ", "")
    stretch_names = _format_section_names(
        main_streets.fillna(fallback_streets),
        _get_cross_streets(site_streets, start_sites, main_streets),
        _get_cross_streets(site_streets, end_sites, main_streets),
        start_word="between",
        end_word="and",
    )
    return pd.DataFrame(
        {
            "kind": np.where(is_intersection, "intersection", "stretch"),
            "name": intersection_names.where(is_intersection, stretch_names),
            "street": main_streets,
            "road_class": road_classes,
        }
    )


def find_corridors(network: Network, site_streets: pd.DataFrame) -> tuple[IntArray, pd.Series]:
    """Return each site's corridor, or -1 on an unnamed street, and the corridors' names.

    A corridor is a section of about 800 m of a connected street of one name. An intersection belongs only to its main
    street's corridor, so that no crash counts twice, but it still connects the sites of its other streets.
    """
    # The graph has a node for each street of each site, and an edge where a street continues to an adjacent site.
    nodes = site_streets.reset_index(drop=True).reset_index(names="node")
    adjacent_sites = pd.DataFrame(network.adjacent_site_pairs, columns=["site", "next_site"])
    edges = adjacent_sites.merge(nodes).merge(
        nodes, left_on=["next_site", "street"], right_on=["site", "street"], suffixes=("", "_of_next")
    )
    components = label_components(len(nodes), edges["node"].to_numpy(), edges["node_of_next"].to_numpy())

    xyz = network.site_xyz[nodes["site"]]
    # The node farthest from an arbitrary node of a street is one of the street's ends.
    arbitrary_offsets_m = _compute_distances_from_argmax(xyz, components, np.zeros(len(nodes)))
    nodes["offset_m"] = _compute_distances_from_argmax(xyz, components, arbitrary_offsets_m)
    extents_m = nodes["offset_m"].groupby(components).transform("max").clip(lower=1)
    section_counts = (extents_m / _CORRIDOR_LENGTH_M).round().clip(lower=1)
    indices_in_component = np.minimum(nodes["offset_m"] / extents_m * section_counts // 1, section_counts - 1)
    nodes["section"] = nodes.groupby([components, indices_in_component]).ngroup()

    nodes["cross_street"] = _get_cross_streets(site_streets, nodes["site"].to_numpy(), nodes["street"])
    sections = nodes.sort_values("offset_m", kind="stable").groupby("section")
    section_names = _format_section_names(
        sections["street"].first(),
        sections["cross_street"].first(),
        sections["cross_street"].last(),
        start_word="from",
        end_word="to",
    )
    main_nodes = nodes[nodes["priority"] == 0]
    corridor_section, main_node_corridor = np.unique(main_nodes["section"], return_inverse=True)
    site_corridor = np.full(network.site_count, -1)
    site_corridor[main_nodes["site"]] = main_node_corridor
    return site_corridor, section_names.iloc[corridor_section].reset_index(drop=True)


def _get_streets_by_priority(site_streets: pd.DataFrame, priority: int, sites: IntArray) -> pd.Series:
    """Return the street of `priority` for each of `sites`, or null if the site has none."""
    streets_by_site = site_streets[site_streets["priority"] == priority].set_index("site")["street"]
    return streets_by_site.reindex(sites).reset_index(drop=True)


def _get_cross_streets(site_streets: pd.DataFrame, sites: IntArray, excluded_streets: pd.Series) -> pd.Series:
    """Return the first street of each of `sites` that differs from its entry in `excluded_streets`."""
    main_streets = _get_streets_by_priority(site_streets, 0, sites)
    is_excluded = main_streets == excluded_streets.reset_index(drop=True)
    return main_streets.mask(is_excluded, _get_streets_by_priority(site_streets, 1, sites))


def _format_section_names(
    streets: pd.Series, start_streets: pd.Series, end_streets: pd.Series, *, start_word: str, end_word: str
) -> pd.Series:
    """Return "A, from B to C". With only one distinct cross street, return "A, near B", and with none, "A"."""
    distinct_end_streets = end_streets.mask(end_streets == start_streets)
    names = streets + f", {start_word} " + start_streets + f" {end_word} " + distinct_end_streets
    return names.fillna(streets + ", near " + start_streets.fillna(end_streets)).fillna(streets)


def _compute_distances_from_argmax(xyz: FloatArray, groups: IntArray, scores: FloatArray) -> FloatArray:
    """Return each point's distance in metres from the point with the highest score in its group."""
    origins = pd.Series(scores).groupby(groups).idxmax().to_numpy(np.int64)
    return np.asarray(np.linalg.norm(xyz - xyz[origins[groups]], axis=1))
