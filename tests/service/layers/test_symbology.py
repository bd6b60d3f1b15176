from operator import eq, ge, lt

import numpy as np
import pytest
from PIL import ImageColor

from streetrisk.service.layers import symbology
from streetrisk.service.layers.definitions import LAYERS
from streetrisk.service.layers.maplibre_style import build_style

OPERATORS = {"==": eq, ">=": ge, "<": lt}


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_each_colour_of_a_ramp_is_darker_than_the_previous_one(is_calibrated):
    grey_levels = [255, *(ImageColor.getcolor(colour, "L") for colour in symbology.get_ramp(is_calibrated))]
    assert (np.diff(grey_levels) < -10).all()


@pytest.mark.parametrize(("rate", "is_calibrated"), [(0, True), (0.03, False), (7, True)])
def test_plain_style_has_one_rule_for_a_cell_with_the_png_colour(embedded_settings, rate, is_calibrated):
    cell = {"expected_per_year": rate, "calibrated": is_calibrated}
    style = build_style(embedded_settings, "http://localhost", None, [LAYERS["cells"]], is_plain=True)
    matching_colours = [
        rule["paint"]["fill-color"]
        for rule in style["layers"]
        if all(OPERATORS[operator](cell[field], value) for operator, field, value in rule["filter"][1:])
    ]
    assert matching_colours == [symbology.get_symbol("cells", cell).colour]
