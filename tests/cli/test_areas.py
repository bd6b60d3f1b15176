import json
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest
import shapely
import typer

from examples.score_streets import score_streets
from streetrisk.cli.main import app
from streetrisk.risk.prior import TransferModel
from streetrisk.service.admin import access_keys
from streetrisk.service.areas.demo import DEMO_AREA, DEMO_POINT_QUERY
from streetrisk.service.context import Context
from tests.support import servers
from tests.support.synthetic_city import CRASH_TABLE, make_crash_table, make_grid, make_lines
from tests.support.tiles import fetch_tile_cells


@pytest.fixture
def run_command(run_cli, embedded_settings, tmp_path, monkeypatch):
    """Run a command in `tmp_path`. Return its output, parsed if it has `--json`, or its error if `expect_failure`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, expect_failure=False):
        exit_code, output, error = run_cli(embedded_settings, *arguments)
        assert bool(exit_code) == expect_failure, error
        if expect_failure:
            return error
        return json.loads(output) if "--json" in arguments else output

    return run_command


def test_commands_import_fit_export_and_delete_an_area(run_command):
    make_grid().to_file("streets.gpkg")
    CRASH_TABLE.rename(columns={"mode": "Art"}).to_csv("crashes.csv", sep=";", decimal=",", index=False)
    assert "140 intersections" in run_command("import", "streets", "streets.gpkg")
    import_command = ("import", "crashes", "crashes.csv")
    assert "'other', 'pedestrian'" in run_command(*import_command, expect_failure=True)
    assert "Nothing is stored" in run_command(*import_command, "--pedestrian", "art=Pedestrian", "--dry-run")
    report = run_command(*import_command, "--pedestrian", "art=Pedestrian", "--json")
    assert (report["rows"], report["new_crashes"], report["skipped"]) == (len(CRASH_TABLE), len(CRASH_TABLE), {})
    assert "Areas with streets: default" in run_command(*import_command, "--pedestrian=all", "--area=x", "--dry-run")

    assert "Row 5 & Column 5" in run_command("fit", "--years", "2015-2018")
    assert "2015-2018" in run_command("areas", "show")
    assert "Standard method" in run_command("backtest", "--fit", "2015-2017", "--test", "2018-2019")
    error = run_command("backtest", "--fit", "2015-2018", "--test", "2018-2019", expect_failure=True)
    assert "must come after the --fit period" in error
    assert "Site 1 of default" in run_command("risk", "--lat", 0.50633, "--lon", 30.00629)

    run_command("export", "cells", "cells.csv")
    cells = pd.read_csv("cells.csv")
    assert cells["observed"].sum() == len(CRASH_TABLE.query("mode == 'pedestrian' and year < 2019"))
    assert cells["h3"].str.fullmatch("8a[0-9a-f]{13}").all()
    assert "directory missing does not exist" in run_command("report", "missing/report.html", expect_failure=True)
    assert run_command("report", "report.html", "--json") == {"file": "report.html"}
    assert "Top corridors" in Path("report.html").read_text(encoding="utf-8")
    assert run_command("score", "streets.gpkg", "scored.csv", "--json")["by_area"] == {"default": 24}
    assert "overwrite" in run_command("score", "streets.gpkg", "streets.gpkg", expect_failure=True)
    gpd.GeoSeries([shapely.box(29, 0, 31, 1)], crs=4326).to_file("wards.geojson")
    run_command("summary", "wards.geojson", "wards.csv")
    assert pd.read_csv("wards.csv")["expected_per_year"][0] == pytest.approx(cells["expected_per_year"].sum())
    assert "Cost for each crash saved" in run_command("countermeasure", 1, 2, "--cmf", 0.7, "--cost", 5000)

    run_command("train", "prior", "--area", "default", "--out", "prior")
    assert TransferModel.from_json(Path("prior/streets.json").read_text()).evidence == ("class",)
    run_command("areas", "remove-crashes", "default", "crashes.csv")
    assert "older than its files" in run_command("areas", "list")
    assert not run_command("fit", "--json")["calibrated"]
    assert run_command("areas", "delete", "default", "--json") == {"deleted": "default"}
    assert run_command("areas", "list", "--json") == []


def test_reports_and_errors_spell_parameters_as_flags(run_command):
    make_grid().to_file("streets.gpkg")
    incomplete_year = make_crash_table(years=[2020], scale=0.2)
    pd.concat([CRASH_TABLE, incomplete_year]).to_csv("crashes.csv", index=False)
    run_command("import", "streets", "streets.gpkg")
    assert "--sample" in run_command("import", "crashes", "crashes.csv", "--sample", 5, expect_failure=True)
    assert "outside --period" in run_command("import", "crashes", "crashes.csv", "--period", "2016-2020")
    assert "with --period, or exclude them from the fit with --years" in run_command("fit")


def test_every_terminating_command_has_a_json_flag(run_command):
    def iter_leaf_commands(group):
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from iter_leaf_commands(command)
            else:
                yield name, command

    names_without_json = [
        name
        for name, command in iter_leaf_commands(typer.main.get_command(app))
        if not any("--json" in parameter.opts for parameter in command.params)
    ]
    assert names_without_json == ["serve", "worker"]
    assert run_command("--version").startswith("streetrisk 0.")


@pytest.mark.slow
def test_train_prior_reproduces_the_builtin_models_from_the_real_cities(run_command, real_data):
    crash_arguments = {
        "porto_alegre": ["crashes_fit.csv"],
        "zurich": ["crashes_fit.csv"],
        "helsinki": ["crashes_fit.csv"],
        "bogota": ["siniestros_5pct_sample.csv", "--pedestrian", "CLASE_ACC=ATROPELLO", "--sample", 0.05],
    }
    for city, (file_name, *flags) in crash_arguments.items():
        city_directory = real_data / "cities" / city
        run_command("import", "streets", next(city_directory.glob("streets.*")), "--area", city)
        run_command("import", "crashes", city_directory / file_name, *flags, "--area", city)
    run_command("train", "prior", "--out", "prior", *(f"--area={city}" for city in crash_arguments))
    for name in ("inventory", "streets"):
        trained = TransferModel.from_json(Path(f"prior/{name}.json").read_text())
        for subset, builtin in TransferModel.load_builtin(name).subsets.items():
            assert trained.subsets[subset].coefficients == pytest.approx(builtin.coefficients, abs=0.01)
            assert trained.subsets[subset].intercept == pytest.approx(builtin.intercept, abs=0.02)


@pytest.mark.slow
def test_demo_serves_helsinki_and_the_example_client_scores_osmnx_edges(embedded_settings):
    with servers.run_service(servers.build_environment(embedded_settings), "--demo") as (_, client):
        estimate = client.get(f"/v1/risk?{DEMO_POINT_QUERY}").json()
        assert (estimate["area"], estimate["calibrated"]) == (DEMO_AREA, False)
        assert "Mannerheimintie" in estimate["site"]["name"]
        assert estimate["h3"] in fetch_tile_cells(client, estimate["lat"], estimate["lon"])

        street = [(0, 0), (200, 0)]
        footway = [(0, 99), (200, 99)]
        edges = make_lines(street, street[::-1], footway, highway=[["primary", "tertiary"], "primary", "footway"])
        edges.index = pd.MultiIndex.from_tuples([(1, 2, 0), (2, 1, 0), (3, 4, 0)], names=["u", "v", "key"])
        scored = score_streets(edges, str(client.base_url))
        assert scored["highway"].equals(edges["highway"])
        assert scored["expected_per_year"][1, 2, 0] == pytest.approx(scored["expected_per_year"][2, 1, 0])
        assert list(scored["basis"]) == ["streets", "streets", ""]
        with pytest.raises(RuntimeError, match="drivable"):
            score_streets(edges[2:], str(client.base_url))

        with Context(embedded_settings) as context:
            key = access_keys.create_key(context, "batch", "write").key
        renamed = edges.rename(columns={"highway": "fclass"}).rename_geometry("shape").assign(area="user value")
        scored_with_key = score_streets(renamed, f"{client.base_url}/", key)
        assert scored_with_key["expected_per_year"].equals(scored["expected_per_year"])
        assert list(scored_with_key["input_area"]) == ["user value"] * 3
