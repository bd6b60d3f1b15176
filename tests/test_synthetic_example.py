"""The synthetic street and crash files that the README uses to show a calibrated map."""

import json
from pathlib import Path

import pytest

from streetrisk.service.areas.demo import DEMO_AREA, ensure_demo_area
from streetrisk.service.context import Context

STREETS_PATH = Path(__file__).parents[1] / "examples" / "synthetic_streets.geojson"
CRASHES_PATH = STREETS_PATH.with_name("synthetic_crashes.csv")


def test_synthetic_files_give_a_calibrated_estimate_that_is_marked_as_synthetic(embedded_settings, run_cli):
    for arguments in (("import", "streets", STREETS_PATH), ("import", "crashes", CRASHES_PATH), ("fit",)):
        exit_code, _, error_output = run_cli(embedded_settings, *arguments, "--area", "synthetic")
        assert exit_code == 0, error_output
    estimate = json.loads(run_cli(embedded_settings, "risk", "--lat", 59.8597, "--lon", 24.9193, "--json")[1])
    assert estimate["calibrated"]
    assert "Synthetic" in estimate["site"]["name"]


@pytest.mark.slow
def test_synthetic_crashes_are_rejected_for_real_streets(embedded_settings, run_cli):
    with Context(embedded_settings) as context:
        ensure_demo_area(context)
    assert run_cli(embedded_settings, "import", "crashes", CRASHES_PATH, "--area", DEMO_AREA)[0] == 1
    assert json.loads(run_cli(embedded_settings, "areas", "show", DEMO_AREA, "--json")[1])["crash_files"] == []
