import pytest

from streetrisk.service.areas import jobs

GIS_OPTIONS = {"crs": "EPSG:27700", "layer": "roads"}
CRASH_OPTIONS = GIS_OPTIONS | {
    "x": "E",
    "y": "N",
    "id": "none",
    "date": "DAY",
    "date_format": "%d/%m/%Y",
    "pedestrian": ["MODE=walk"],
    "fatal": [],
    "serious": ["KSI>0"],
    "sample": 0.5,
    "only": None,
    "period": "2015-2019",
    "part": True,
    "encoding": None,
    "dry_run": True,
}


@pytest.mark.parametrize(
    ("job_type", "area", "options"),
    [
        pytest.param(job_type, area, options, id=job_type.name)
        for job_type, area, options in [
            (jobs.STREETS_JOB, "town", GIS_OPTIONS),
            (jobs.CRASHES_JOB, "town", CRASH_OPTIONS),
            (jobs.PREVIEW_JOB, None, GIS_OPTIONS),
            (jobs.FIT_JOB, "town", {"years": "2015-2018", "holds": "severe"}),
            (jobs.BACKTEST_JOB, "town", {"fit": "2015", "test": "2016", "holds": None}),
            (jobs.SCORE_JOB, None, GIS_OPTIONS | {"format": "gpkg"}),
            (jobs.SUMMARY_JOB, "town", GIS_OPTIONS | {"format": "csv"}),
        ]
    ],
)
def test_stored_parameters_round_trip_and_options_have_defaults(job_type, area, options):
    stored_parameters = {"area": area, "options": options, "names": ["upload.csv"]}
    assert job_type.parameters_model.model_validate(stored_parameters).model_dump(mode="json") == stored_parameters
    job_type.parameters_model.model_validate(stored_parameters | {"options": {}})
