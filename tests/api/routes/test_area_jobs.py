import io

import geopandas as gpd
import pandas as pd
import pytest
import shapely

from streetrisk.progress import CallbackProgressReporter
from streetrisk.service.areas import fitting
from streetrisk.service.jobs.lifecycle import RunningJob
from streetrisk.service.worker.runner import run_job
from streetrisk.store.queries import jobs as job_queries
from tests.support.synthetic_city import CRASH_TABLE, import_and_fit, make_grid, make_lines

PEDESTRIAN_CRASH_COUNT = int((CRASH_TABLE["mode"] == "pedestrian").sum())
CRASH_CSV = CRASH_TABLE.to_csv(index=False)
CRASHES_PATH = "/v1/areas/town/crashes"
FIT_PATH = "/v1/areas/town/fit"


def test_crash_imports_are_atomic_and_add_no_duplicates_and_a_dry_run_stores_nothing(client, post_job):
    years = CRASH_TABLE["year"]
    early_csv = CRASH_TABLE[years <= 2017].to_csv(index=False)
    late_csv = CRASH_TABLE[years >= 2017].to_csv(index=False)
    dry_run_report = post_job(f"{CRASHES_PATH}?dry_run=true", early_csv, late_csv).json()
    assert dry_run_report["pedestrian_crashes"] == PEDESTRIAN_CRASH_COUNT
    assert client.get("/v1/areas").json() == {"areas": []}
    assert post_job(CRASHES_PATH, early_csv, "not,a\ncrash,file").status_code == 422
    assert client.get("/v1/areas").json() == {"areas": []}
    new_counts = [post_job(CRASHES_PATH, csv).json()["new_crashes"] for csv in (early_csv, late_csv, early_csv)]
    assert new_counts == [(years <= 2017).sum(), (years > 2017).sum(), 0]


def test_options_are_read_from_the_form_and_the_query_and_unknown_ones_are_rejected(post_job):
    form = {"pedestrian": ["mode=other", "mode=pedestrian"]}
    report = post_job(f"{CRASHES_PATH}?sample=0.5", CRASH_CSV, data=form).json()
    assert (report["pedestrian_crashes"], report["files"][0]["holds"]) == (len(CRASH_TABLE), "sample")
    assert "sampel" in post_job(CRASHES_PATH, CRASH_CSV, data={"sampel": "0.5"}).json()["detail"]
    assert "sampel" in post_job(f"{CRASHES_PATH}?sampel=0.5", CRASH_CSV).json()["detail"]


def test_job_stores_its_options_without_the_fields_of_the_request(client, context):
    job = client.post("/v1/summary?wait=0&format=csv", files={"file": ("zones.json", "{}")}).json()
    with context.database.read() as connection:
        parameters = job_queries.find_job(connection, job["id"])["parameters"]
    options = {"crs": None, "layer": None, "format": "csv"}
    assert parameters == {"area": None, "options": options, "names": ["zones.json"]}


def test_preview_lists_each_column_with_its_most_frequent_values(post_job):
    columns = post_job("/v1/crashes/preview", CRASH_CSV).json()["columns"]
    assert [column["name"] for column in columns] == list(CRASH_TABLE.columns)
    assert {"name": "mode", "values": ["other", "pedestrian"]} in columns


def test_missing_prerequisite_is_named_in_the_error(client, post_job):
    assert post_job(FIT_PATH).status_code == 404
    post_job(CRASHES_PATH, CRASH_CSV)
    problem = post_job(FIT_PATH).json()
    assert "no streets" in problem["detail"]
    assert problem["code"] == "no_streets"
    assert client.get("/v1/areas/town/sites").status_code == 409
    assert post_job("/v1/areas/a b/streets", "{}").status_code == 422


def test_file_with_swapped_coordinates_imported_before_the_streets_fails_the_fit_until_removed(client, post_job):
    swapped_csv = CRASH_TABLE.rename(columns={"lon": "lat", "lat": "lon"}).assign(year=2020).to_csv(index=False)
    file_id = post_job(CRASHES_PATH, swapped_csv).json()["files"][0]["id"]
    assert "detail" in import_and_fit(post_job)
    assert "swapped" in post_job(CRASHES_PATH, swapped_csv).json()["detail"]
    assert client.delete(f"{CRASHES_PATH}/{file_id}").status_code == 204
    assert post_job(FIT_PATH).json()["years"] == 5


def test_fit_is_deterministic_and_a_failed_fit_keeps_the_previous_one(client, context, post_job, monkeypatch):
    def export_cells():
        return client.get("/v1/areas/town/export?format=csv").text

    import_and_fit(post_job)
    original_cells = export_cells()
    post_job(FIT_PATH)
    assert export_cells() == original_cells
    # This fails after the cells are inserted, and before the sites are.
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shapely, "to_wkt", lambda *_, **__: 1 / 0)
        fitting.run_fit(context, "town", CallbackProgressReporter(), years="2015")
    assert export_cells() == original_cells
    assert client.get("/v1/areas/town").json()["fit_is_current"]
    post_job(CRASHES_PATH, CRASH_TABLE.assign(year=2021).to_csv(index=False))
    assert not client.get("/v1/areas/town").json()["fit_is_current"]


def test_scored_network_keeps_its_features_and_names_the_source_of_each_estimate(post_job, tmp_path):
    fit = import_and_fit(post_job)
    distant_street = make_lines([(9000, 0), (9300, 0)], id=["distant"])
    streets = pd.concat([distant_street, make_grid()], ignore_index=True).assign(model="user value").to_crs(32636)
    upload = io.BytesIO()
    streets.to_parquet(upload)
    # A shapefile truncates column names to 10 characters.
    for extension, rate_column, renamed_column in [
        ("geojson", "expected_per_year", "input_model"),
        ("gpkg", "expected_per_year", "input_model"),
        ("zip", "expected_p", "input_mode"),
    ]:
        output_path = tmp_path / f"scored.{extension}"
        output_path.write_bytes(post_job(f"/v1/networks/score?format={extension}", upload.getvalue()).content)
        scored = gpd.read_file(output_path)
        assert list(scored["id"]) == list(streets["id"]), extension
        assert scored.to_crs(32636).geom_equals_exact(streets.geometry, 0.01).all(), extension
        assert list(scored["area"].fillna("")[:2]) == ["", "town"], extension
        assert list(scored["calibrated"][:2]) == [False, True], extension
        assert scored[rate_column][1:].sum() == pytest.approx(fit["expected_per_year"]), extension
        assert set(scored[renamed_column]) == {"user value"}, extension


def test_zones_get_totals_and_an_empty_zone_gets_null(post_job):
    fit = import_and_fit(post_job)
    zones = gpd.GeoDataFrame({"ward": ["sea", "all"]}, geometry=[shapely.box(1, 1, 2, 2), shapely.box(29, 0, 31, 1)])
    sea, city = (feature["properties"] for feature in post_job("/v1/summary", zones.to_json()).json()["features"])
    assert (sea["ward"], sea["expected_per_year"], sea["street_km"]) == ("sea", None, 0)
    assert (city["area"], city["observed"], city["calibrated"]) == ("town", PEDESTRIAN_CRASH_COUNT, True)
    assert [city["interval_low"], city["interval_high"]] == pytest.approx(fit["interval"])
    assert "no polygons" in post_job("/v1/summary", make_grid().to_json()).json()["detail"]


def test_job_cancelled_while_running_leaves_no_files(client, context, monkeypatch):
    job = client.post("/v1/networks/score", files={"file": make_grid().to_json()}).json()
    report_progress = RunningJob.report_progress

    def cancel_when_scoring(running_job, stage, fraction):
        report_progress(running_job, stage, fraction)
        if stage == "Scoring":
            assert client.delete(f"/v1/jobs/{job['id']}").json()["progress"] == fraction

    monkeypatch.setattr(RunningJob, "report_progress", cancel_when_scoring)
    run_job(context, job["id"])
    assert client.get(f"/v1/jobs/{job['id']}").json()["status"] == "cancelled"
    assert context.files.list_names("results") == context.files.list_names("uploads") == []


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_file_name_without_a_file_and_wrong_method_get_usage_hints(client):
    for path in ("/v1/panoramas", "/v1/clips", CRASHES_PATH):
        assert "curl -F file=@NAME" in client.post(path, data={"file": "corner.jpg"}).json()["detail"]
        assert "/docs" in client.put(path).json()["detail"]
