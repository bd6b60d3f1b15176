"""Time a real city from files to a fit, and the scoring of synthetic networks over HTTP. Linux only.

There is no baseline, because no open tool offers these jobs through an API or a command.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import geopandas as gpd
import httpx
import numpy as np
import psutil
import shapely

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support import servers


def make_street_grid(segment_count):
    """Return a jittered grid of 100 m segments, each with four vertices, a name and a class."""
    side = int((segment_count / 2) ** 0.5) + 2
    x, y = np.mgrid[:side, :side]
    jitter = np.random.default_rng(0).normal(0, 1e-4, (side, side, 2))
    nodes = np.stack([10 + x * 0.0014, 50 + y * 0.0009], -1) + jitter
    starts = np.vstack([nodes[:-1].reshape(-1, 2), nodes[:, :-1].reshape(-1, 2)])[:segment_count]
    ends = np.vstack([nodes[1:].reshape(-1, 2), nodes[:, 1:].reshape(-1, 2)])[:segment_count]
    street_numbers = np.concatenate([y[:-1].ravel(), side + x[:, :-1].ravel()])[:segment_count]
    vertices = np.stack([starts, (2 * starts + ends) / 3 + 2e-5, (starts + 2 * ends) / 3, ends], 1).round(7)
    columns = {
        "id": np.arange(segment_count),
        "name": [f"Street {number}" for number in street_numbers],
        "highway": np.where(street_numbers % 8 == 0, "primary", "residential"),
    }
    return gpd.GeoDataFrame(columns, geometry=shapely.linestrings(vertices), crs=4326)


@contextmanager
def print_duration(label):
    start = time.perf_counter()
    yield
    print(f"{label}: {time.perf_counter() - start:.2f} s", flush=True)


def read_peak_memory_bytes(process_id):
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


@contextmanager
def run_measured_service(environment):
    """Yield a client of a new service, and then print the service's peak memory."""
    with servers.run_service(environment, stderr=subprocess.DEVNULL) as (server, client):
        client.timeout = 900
        # Wait for the worker to start, by running a small job.
        client.post("/v1/networks/score?wait=60", files={"file": make_street_grid(10).to_json()}).raise_for_status()
        yield client
        process_ids = [server.pid, *(child.pid for child in psutil.Process(server.pid).children())]
        peak_bytes = sum(map(read_peak_memory_bytes, process_ids))
        print(f"  peak memory of server and worker together: {peak_bytes / 1e9:.2f} GB")


def run_command(environment, *arguments):
    subprocess.run(servers.build_command(*arguments), env=environment, check=True, stdout=subprocess.DEVNULL)


def score_network(client, path):
    with path.open("rb") as file:
        response = client.post(f"/v1/networks/score?wait=900&format={path.suffix[1:]}", files={"file": file})
    assert response.status_code == 200, response.text


def time_city(environment, city_directory):
    with print_duration(f"{city_directory.name}: import streets, import crashes and fit, as three commands"):
        run_command(environment, "import", "streets", next(city_directory.glob("streets.*")))
        run_command(environment, "import", "crashes", city_directory / "crashes_fit.csv")
        run_command(environment, "fit")


def time_scoring_with_prior(environment, work_directory, extension):
    for segment_count in (100_000, 1_000_000):
        path = work_directory / f"{segment_count}.{extension}"
        make_street_grid(segment_count).to_file(path)
        with (
            run_measured_service(environment) as client,
            print_duration(f"{segment_count:,} segments with the prior, {extension} in and out"),
        ):
            score_network(client, path)


def time_scoring_with_fit(environment, work_directory):
    path = work_directory / "area.gpkg"
    grid = make_street_grid(100_000)
    grid.to_file(path)
    with print_duration("100,000 segments: import streets and fit"):
        run_command(environment, "import", "streets", path, "--area", "grid")
        run_command(environment, "fit", "--area", "grid")
    points = np.random.default_rng(0).uniform(*grid.total_bounds.reshape(2, 2), (100_000, 2)).round(6).tolist()
    bodies = {
        "JSON": httpx.Request("POST", "/", json=[{"lon": lon, "lat": lat} for lon, lat in points]).content,
        "CSV": "lon,lat\n" + "".join(f"{lon},{lat}\n" for lon, lat in points),
    }
    with run_measured_service(environment) as client:
        with print_duration("100,000 segments with that fit, gpkg in and out"):
            score_network(client, path)
        for format_name, body in bodies.items():
            with print_duration(f"100,000 points in that area, {format_name} in and out"):
                client.post("/v1/risk", content=body).raise_for_status()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("city", type=Path, help="a directory with streets.* and crashes_fit.csv")
    parser.add_argument("--formats", nargs="+", default=["gpkg", "geojson"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"STREETRISK_DATA_DIR": directory}
        time_city(environment, arguments.city)
        for extension in arguments.formats:
            time_scoring_with_prior(environment, Path(directory), extension)
        time_scoring_with_fit(environment, Path(directory))


if __name__ == "__main__":
    main()
