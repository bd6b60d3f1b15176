import json

import pytest
from PIL import Image

from tests.support.images import LYON, make_gps_tags, make_image_bytes


@pytest.fixture
def image_path(tmp_path):
    """An image with no position."""
    path = tmp_path / "image.jpg"
    path.write_bytes(make_image_bytes())
    return path


@pytest.mark.slow
@pytest.mark.usefixtures("dinov2")
def test_detect_needs_no_position_and_stores_nothing(run_cli, embedded_settings, image_path, tmp_path):
    drawing_path = tmp_path / "boxes.png"
    exit_code, output, _ = run_cli(embedded_settings, "detect", image_path, "--json", "--draw", drawing_path)
    analysis = json.loads(output)
    assert exit_code == 0
    assert analysis["h3"] is None
    assert analysis["collisions"]["method"] == "pcpm"
    with Image.open(drawing_path) as drawing:
        assert drawing.size == (320, 240)
    assert not embedded_settings.data_dir.exists()


def test_detect_does_not_overwrite_its_input(run_cli, embedded_settings, image_path):
    exit_code, _, error_output = run_cli(embedded_settings, "detect", image_path, "--draw", image_path)
    assert exit_code == 1
    assert f"--draw {image_path} would overwrite" in error_output
    assert image_path.read_bytes() == make_image_bytes()


@pytest.mark.slow
@pytest.mark.usefixtures("dinov2")
def test_directory_import_skips_invalid_files_and_is_idempotent(run_cli, settings, tmp_path):
    directory = tmp_path / "survey"
    (directory / "day1").mkdir(parents=True)
    (directory / "day1" / "tagged.JPG").write_bytes(make_image_bytes(gps=make_gps_tags(*LYON)))
    (directory / "listed.png").write_bytes(make_image_bytes((320, 240), "PNG", gps=make_gps_tags(*LYON)))
    (directory / "untagged.jpg").write_bytes(make_image_bytes())
    (directory / "._tagged.JPG").write_bytes(b"metadata")
    (directory / "locations.csv").write_text("File;Latitude;Longitude\nlisted.png;-30,03;-51,23\n")
    import_command = ("import", "panoramas", directory, "--locations", directory / "locations.csv", "--json")
    exit_code, output, error_output = run_cli(settings, *import_command)
    report = json.loads(output)
    assert exit_code == 1
    assert [imported["lat"] for imported in report["imported"]] == pytest.approx([LYON[0], -30.03])
    assert len(report["skipped"]) == 1
    assert "untagged.jpg: The image has no usable GPS" in error_output
    assert json.loads(run_cli(settings, *import_command)[1]) == report

    risk_command = ("risk", "--lat", -30.03, "--lon", -51.23)
    estimate = json.loads(run_cli(settings, *risk_command, "--json")[1])
    assert [panorama["id"] for panorama in estimate["panoramas"]] == [report["imported"][1]["id"]]
    assert "uncalibrated" in run_cli(settings, *risk_command)[1]


def test_location_row_that_matches_two_images_is_rejected(run_cli, embedded_settings, tmp_path):
    for day in ("day1", "day2"):
        (tmp_path / day).mkdir()
        (tmp_path / day / "0001.jpg").write_bytes(make_image_bytes())
    table_path = tmp_path / "locations.csv"
    table_path.write_text("file,lat,lon\n0001.jpg,1,2\n")
    exit_code, _, error_output = run_cli(embedded_settings, "import", "panoramas", tmp_path, "--locations", table_path)
    assert exit_code == 1
    assert "matches 2 images" in error_output
