"""Time each command and route once, on a small input and on a large one.

    python benchmarks/every_call.py DATA commands|routes [--sizes small large] [--only REGEX]

The small input is a synthetic town of 12 × 12 intersections, a 320 × 240 photo and a still video of half a second. The
large input is Porto Alegre, a real panorama and a real clip. Each line gives wall time and CPU time; CPU time is
meaningful on a busy machine too.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import h3
import pandas as pd
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.stores import create_temporary_store
from tests.support import servers, synthetic_city
from tests.support.images import LYON, make_gps_tags, make_image_bytes
from tests.support.tiles import get_tile_at
from tests.support.videos import encode_video, make_frame

EXPORT_FORMATS = ("geojson", "gpkg", "parquet", "csv", "zip", "pmtiles")
# Training and evaluation have their own benchmarks, and the provider limits the speed of fetching imagery.
COMMANDS = [
    "--help",
    "import streets {streets}",
    "import crashes {crashes}",
    "fit",
    "backtest",
    "risk --lat {lat} --lon {lon}",
    "report report.html",
    *(f"export sites sites.{format}" for format in EXPORT_FORMATS),
    "score {streets} scored.gpkg",
    "summary {zones} totals.gpkg",
    "countermeasure 1 2 3 --cmf 0.7 --cost 25000",
    "import imagery --dry-run",
    "areas list",
    "areas show default",
    "detect {image}",
    "import panoramas {image}",
    "clip {video}",
    "models list",
    "models use street-compact",
    "keys create timed",
    "keys list",
    "keys revoke timed",
    "store backup backup",
    "areas remove-crashes default {crashes.name}",
    "areas delete default",
    "store restore backup",
]
# The optional third word is the name of the input to upload.
ROUTES = [
    "POST /v1/areas/city/streets?wait=600 streets",
    "POST /v1/crashes/preview?wait=600 crashes",
    "POST /v1/areas/city/crashes?wait=600 crashes",
    "POST /v1/areas/city/fit?wait=600",
    "POST /v1/areas/city/backtest?wait=600",
    "POST /v1/networks/score?wait=600 streets",
    "POST /v1/summary?wait=600 zones",
    "POST /v1/risk crashes",
    "POST /v1/areas/city/countermeasure",
    "GET /v1/risk?lat={lat}&lon={lon}",
    "GET /v1/cells/{cell}",
    "GET /v1/areas",
    *(f"GET /v1/areas/city{suffix}" for suffix in ("", "/sites", "/corridors", "/backtest", "/report", "/search?q=zz")),
    "GET /v1/areas/city/cells/{cell}/crashes",
    *(f"GET /v1/areas/city/export?layer=sites&format={format}" for format in EXPORT_FORMATS),
    *(f"GET /tiles/{layer}/{{tile}}.{format}" for layer in ("cells", "sites", "crashes") for format in ("mvt", "png")),
    "GET /tiles/cells.json",
    "GET /tiles/style.json",
    *(f"GET /ogc{suffix}" for suffix in ("", "/conformance", "/collections")),
    *(
        f"GET /ogc/collections/sites{suffix}"
        for suffix in ("", "/schema", "/items", "/items?limit=10000", "/items/city.1")
    ),
    "POST /v1/panoramas?wait=600 image",
    "POST /v1/panoramas?wait=600&lat=1&lon=1 image",
    *(f"GET /v1/panoramas{suffix}" for suffix in ("", "/{id}", "/{id}/image")),
    "DELETE /v1/panoramas/{id}",
    "POST /v1/clips?wait=600&keep=true&draw=true video",
    *(f"GET /v1/clips{suffix}" for suffix in ("", "/{id}", "/{id}/plot", "/{id}/annotated", "/{id}/video")),
    "DELETE /v1/clips/{id}",
    *(f"GET /v1/jobs{suffix}" for suffix in ("", "/{job}", "/{job}/result")),
    *(f"GET {path}" for path in ("/", "/docs", "/openapi.json", "/v1/models", "/healthz", "/readyz", "/metrics")),
    "DELETE /v1/areas/city/crashes/{crashes.name}",
    "DELETE /v1/areas/city",
]


def prepare_input_files(size, data_directory, work_directory):
    if size == "large":
        city_directory = data_directory / "cities" / "porto_alegre"
        return {
            "streets": city_directory / "streets.osm.pbf",
            "crashes": city_directory / "crashes_fit.csv",
            "image": data_directory / "panoramas" / "lyon_1.jpg",
            "video": data_directory / "clips" / "main" / "crash_125.mp4",
        }
    paths = {
        "streets": work_directory / "town.geojson",
        "crashes": work_directory / "town.csv",
        "image": work_directory / "photo.jpg",
        "video": work_directory / "still.mp4",
    }
    synthetic_city.make_grid().to_file(paths["streets"])
    synthetic_city.CRASH_TABLE.to_csv(paths["crashes"], index=False)
    paths["image"].write_bytes(make_image_bytes(gps=make_gps_tags(*LYON)))
    paths["video"].write_bytes(encode_video([make_frame()] * 6))
    return paths


def prepare_placeholders(size, data_directory, work_directory):
    """Return the value of each placeholder in `COMMANDS` and `ROUTES`."""
    paths = prepare_input_files(size, data_directory, work_directory)
    positions = pd.read_csv(paths["crashes"])[["lat", "lon"]].dropna()
    zone_centres = positions.sample(len(positions) // 200, random_state=0)
    zones = gpd.GeoSeries.from_xy(zone_centres["lon"], zone_centres["lat"], crs=4326).to_crs(3857).buffer(400)
    zones.to_file(work_directory / "zones.gpkg")
    lat, lon = positions.median()
    tile = get_tile_at(lat, lon, 12)
    return paths | {
        "zones": work_directory / "zones.gpkg",
        "lat": lat,
        "lon": lon,
        "cell": h3.latlng_to_cell(lat, lon, 10),
        "tile": f"{tile.z}/{tile.x}/{tile.y}",
    }


def get_child_cpu_time_s():
    """Return the CPU time of all child processes, running or ended."""
    running_s = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
    return running_s + os.times().children_user + os.times().children_system


@contextmanager
def print_duration(size, call):
    wall_start_s = time.perf_counter()
    cpu_start_s = get_child_cpu_time_s()
    yield
    print(f"{size:5} {time.perf_counter() - wall_start_s:7.3f} s {get_child_cpu_time_s() - cpu_start_s:6.2f} s  {call}")


def time_commands(calls, placeholders, settings, work_directory, size):
    for call in calls:
        environment = servers.build_environment(settings)
        if "restore" in call:
            environment["STREETRISK_DATA_DIR"] = "restored"
        command = servers.build_command(*(word.format(**placeholders) for word in shlex.split(call)))
        with print_duration(size, call):
            subprocess.run(command, env=environment, cwd=work_directory, check=True, stdout=subprocess.DEVNULL)


def time_routes(calls, placeholders, settings, work_directory, size):
    start = time.perf_counter()
    with (
        (work_directory / "log").open("w") as log_file,
        servers.run_service(servers.build_environment(settings), stderr=log_file) as (_, client),
    ):
        print(f"/readyz responded {time.perf_counter() - start:.2f} s after `serve` started")
        servers.wait_until(lambda: client.get("/readyz").json()["workers"]["light"])
        for call in calls:
            method, path, *upload_names = call.split()
            upload_paths = [placeholders[name] for name in upload_names]
            body = {"files": [("file", (upload.name, upload.read_bytes())) for upload in upload_paths]}
            if path.endswith("countermeasure"):
                body = {"json": {"sites": [1, 2, 3], "cmf": 0.7, "cost": 25_000}}
            with print_duration(size, call):
                response = client.request(method, path.format(**placeholders), **body).raise_for_status()
            if "location" in response.headers:
                placeholders["job"] = response.headers["location"].rpartition("/")[2]
            if upload_names in (["image"], ["video"]):
                placeholders["id"] = response.json()["id"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with cities/, panoramas/ and clips/")
    parser.add_argument("kind", choices=["commands", "routes"])
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--only", default="", help="a regular expression; most calls need the imports and the fit")
    arguments = parser.parse_args()
    time_calls, calls = (time_commands, COMMANDS) if arguments.kind == "commands" else (time_routes, ROUTES)
    calls = [call for call in calls if re.search(arguments.only, call)]
    for size in arguments.sizes:
        with create_temporary_store("embedded") as (settings, _), tempfile.TemporaryDirectory() as directory:
            placeholders = prepare_placeholders(size, arguments.data.resolve(), Path(directory))
            time_calls(calls, placeholders, settings, Path(directory), size)


if __name__ == "__main__":
    main()
