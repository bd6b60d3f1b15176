"""schemathesis on every operation, against a real service that holds a fitted area, a panorama and a clip."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from streetrisk.geo.cells import format_cell, latlon_to_cell
from tests.support import synthetic_city
from tests.support.images import make_image_bytes
from tests.support.servers import build_environment, run_service
from tests.support.tiles import get_tile_at
from tests.support.videos import encode_video, make_frame

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
LON, LAT = synthetic_city.to_lon_lat([5 * synthetic_city.BLOCK_LENGTH_M] * 2).tolist()
# Without these values, most requests would get a 404 or wait an hour for a job. Deletions get random ids.
CONFIG = """
[parameters]
"path.area" = "town"
"query.wait" = 0

[[operations]]
include-path-regex = "^/v1/panoramas/"
exclude-method = "DELETE"
parameters = {{ "path.id" = "{panorama}" }}

[[operations]]
include-path-regex = "^/v1/clips/"
exclude-method = "DELETE"
parameters = {{ "path.id" = "{clip}" }}

[[operations]]
include-path-regex = "^/tiles/.*format"
parameters = {{ "path.z" = {tile.z}, "path.x" = {tile.x}, "path.y" = {tile.y} }}

[[operations]]
include-path-regex = "^/ogc/.*/items/"
parameters = {{ "path.id" = "town.1" }}

[[operations]]
include-path-regex = "/cells/"
parameters = {{ "path.h3" = "{cell}" }}
"""
# For a longer run: STREETRISK_TEST_EXAMPLES=100 pytest tests/api/test_openapi_conformance.py
EXAMPLES = os.environ.get("STREETRISK_TEST_EXAMPLES")


@pytest.mark.usefixtures("dinov2", "detr")
@pytest.mark.parametrize("settings", ["postgis", "embedded"] if EXAMPLES else ["postgis"], indirect=True)
@pytest.mark.slow
def test_no_response_is_a_5xx_or_violates_the_schema(settings, post_job, tmp_path):
    synthetic_city.import_and_fit(post_job)
    position = {"lat": LAT, "lon": LON}
    config = CONFIG.format(
        panorama=post_job("/v1/panoramas", make_image_bytes(), data=position).json()["id"],
        clip=post_job("/v1/clips?keep=true&draw=true", encode_video([make_frame()] * 6), data=position).json()["id"],
        tile=get_tile_at(LAT, LON, 14),
        cell=format_cell(latlon_to_cell(LAT, LON)),
    )
    (tmp_path / "schemathesis.toml").write_text(config)
    with (
        (tmp_path / "log").open("w") as log,
        run_service(build_environment(settings), "--no-worker", stderr=log) as (_, client),
    ):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{client.base_url}/openapi.json"]
        command += ["--checks", CHECKS, "--seed", "1", "--max-examples", EXAMPLES or "5", "--no-color"]
        command += ["--phases", "examples,coverage,fuzzing" if EXAMPLES else "examples,fuzzing"]
        command += ["--exclude-name", "DELETE /v1/areas/{area}", "--suppress-health-check", "all"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
