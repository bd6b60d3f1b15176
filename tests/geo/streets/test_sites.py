from streetrisk.geo.streets.sites import find_corridors, list_site_lines, list_site_streets, name_sites
from tests.support.synthetic_city import make_grid, make_network


def test_sites_and_corridors_are_named_after_their_streets():
    network = make_network(make_grid())
    site_lines = list_site_lines(network)
    site_streets = list_site_streets(site_lines)

    site_names = set(name_sites(network, site_lines, site_streets)["name"])
    assert {"Row 5 & Column 3", "Row 5, between Column 3 and Column 4"} <= site_names

    site_corridor, corridor_names = find_corridors(network, site_streets)
    row_names = sorted(name for name in corridor_names if name.startswith("Row 5,"))
    assert row_names == ["Row 5, from Column 11 to Column 6", "Row 5, from Column 5 to Column 0"]
    assert (site_corridor >= 0).all()
