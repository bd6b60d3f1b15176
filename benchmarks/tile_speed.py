"""Speed of tiles and point queries on synthetic cells, on SQLite and on a temporary PostGIS, optionally against tipg.

    python -m venv tipg-venv && tipg-venv/bin/pip install tipg 'uvicorn[standard]'
    python benchmarks/tile_speed.py [tipg-venv/bin/uvicorn] [--cells 200000 2000000]

Requires PostGIS and wrk. Each server has one worker process, and shares the machine's cores with wrk and PostgreSQL.
A shared machine's speed drifts, so the servers are measured in interleaved rounds, and each figure is the median.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psycopg
from h3.api import basic_int as h3

sys.path.insert(0, str(Path(__file__).parents[1]))

from streetrisk.geo.cells import latlon_to_cell
from streetrisk.service.context import Context
from streetrisk.settings import Settings
from tests.support import servers
from tests.support.synthetic_estimates import store_fit
from tests.support.tiles import decode_tile_properties, get_tile_at

LAT = -30.03
LON = -51.2
TILES = {"large": get_tile_at(LAT, LON, 12), "small": get_tile_at(LAT, LON, 14)}
TIPG_COLUMNS = "h3,expected_per_year,interval_low,interval_high,answers,area"
CONNECTION_COUNT = 4
DURATION_S = 2
THROUGHPUT = "requests/s"
LATENCY = "ms"


def store_cells(settings, cell_count):
    """Store a disc of about `cell_count` cells with random rates."""
    cells = sorted(h3.grid_disk(latlon_to_cell(LAT, LON), round((cell_count / 3) ** 0.5)))
    rates = np.random.default_rng(0).gamma(0.5, 0.2, len(cells)).tolist()
    with Context(settings) as context:
        store_fit(context, "city", dict(zip(cells, rates, strict=True)))


def measure_throughput(url, connection_count=CONNECTION_COUNT):
    assert httpx.get(url, timeout=60).status_code == 200
    command = ["wrk", "-t1", f"-c{connection_count}", f"-d{DURATION_S}s", "-H", "Accept-Encoding: gzip", url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in output, output
    return float(re.search(r"Requests/sec:\s*([\d.]+)", output)[1])


def measure_latency_ms(url):
    return 1000 / measure_throughput(url, connection_count=1)


def measure_st_asmvt_ms(database_url, tile):
    """Time PostGIS's own encoding of the tile, without an HTTP server."""
    envelope = f"ST_TileEnvelope({tile.z}, {tile.x}, {tile.y})"
    query = f"""SELECT ST_AsMVT(t) FROM (
                    SELECT ST_AsMVTGeom(ST_Transform(geom, 3857), {envelope}) AS geom, {TIPG_COLUMNS}
                    FROM cells WHERE geom && ST_Transform({envelope}, 4326)) t"""
    durations_s = []
    with psycopg.connect(database_url, autocommit=True) as connection:
        for _ in range(21):
            start_s = time.perf_counter()
            connection.execute(query, binary=True).fetchone()
            durations_s.append(time.perf_counter() - start_s)
    return statistics.median(durations_s) * 1000


@contextmanager
def run_server(command, environment):
    """Start an HTTP server on a free port, and yield its base URL."""
    port = servers.find_free_port()
    base_url = f"http://127.0.0.1:{port}"
    command = [*command, "--port", str(port)]
    with servers.run_process(command, environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:

        def is_healthy():
            assert process.poll() is None, f"{command[0]} exited"
            try:
                return httpx.get(f"{base_url}/healthz").is_success
            except httpx.TransportError:
                return False

        servers.wait_until(is_healthy)
        yield base_url


def print_feature_counts(server_name, tile_urls):
    counts = {size: len(decode_tile_properties(httpx.get(url, timeout=60).content)) for size, url in tile_urls.items()}
    print(f"Features per tile on {server_name}: {counts}")


def start_tipg(stack, uvicorn, database_url):
    """Start tipg, and return its measurements and those of `ST_AsMVT`, for `print_report`."""
    base_url = stack.enter_context(run_server([uvicorn, "tipg.main:app"], os.environ | {"DATABASE_URL": database_url}))
    collection_url = f"{base_url}/collections/public.cells"
    urls = {
        size: f"{collection_url}/tiles/WebMercatorQuad/{tile.z}/{tile.x}/{tile.y}?properties={TIPG_COLUMNS}"
        for size, tile in TILES.items()
    }
    print_feature_counts("tipg", urls)
    urls["point"] = f"{collection_url}/items?bbox={LON},{LAT},{LON + 1e-6},{LAT + 1e-6}&limit=1"
    measurements = {(name, THROUGHPUT, "tipg"): partial(measure_throughput, url) for name, url in urls.items()}
    for size, tile in TILES.items():
        measurements[size, LATENCY, "ST_AsMVT"] = partial(measure_st_asmvt_ms, database_url, tile)
    return measurements


def start_streetrisk(stack, store_name, settings):
    """Start one server with a tile cache and one without, and return their measurements, for `print_report`."""
    measurements = {}
    for cache_mb, server_name in ((0, store_name), (128, f"{store_name}, cached")):
        environment = servers.build_environment(settings) | {"STREETRISK_TILE_CACHE_MB": str(cache_mb)}
        base_url = stack.enter_context(run_server(servers.build_command("serve", "--no-worker"), environment))
        urls = {size: f"{base_url}/tiles/cells/{tile.z}/{tile.x}/{tile.y}.mvt" for size, tile in TILES.items()}
        if not cache_mb:
            print_feature_counts(server_name, urls)
            for size, url in urls.items():
                measurements[size, LATENCY, server_name] = partial(measure_latency_ms, url)
            urls["point"] = f"{base_url}/v1/risk?lat={LAT}&lon={LON}"
        for name, url in urls.items():
            measurements[name, THROUGHPUT, server_name] = partial(measure_throughput, url)
    return measurements


def print_report(measurements, round_count):
    """`measurements` maps (request name, unit, server name) to the function that measures it."""
    rounds = pd.DataFrame([{key: measurements[key]() for key in sorted(measurements)} for _ in range(round_count)])
    for request_name, unit, server_name in rounds:
        values = rounds[request_name, unit, server_name]
        line = f"{request_name:6} {server_name:16} {values.median():7.1f} {unit}"
        baseline_name = "tipg" if unit == THROUGHPUT else "ST_AsMVT"
        if (request_name, unit, baseline_name) in measurements:
            baseline = rounds[request_name, unit, baseline_name]
            speedups = values / baseline if unit == THROUGHPUT else baseline / values
            line += f": {speedups.median():6.2f}× {baseline_name} ({speedups.min():.1f} to {speedups.max():.1f})"
        print(line, flush=True)


def run_benchmark(cell_count, uvicorn, round_count):
    with ExitStack() as stack:
        postgres_url = stack.enter_context(servers.run_postgres_server(servers.find_postgis_bin_directory()))
        data_directory = stack.enter_context(tempfile.TemporaryDirectory())
        database_url = f"{postgres_url}/postgres"
        stores = {
            "SQLite": Settings(data_dir=data_directory, database_url=None),
            "PostGIS": Settings(data_dir=data_directory, database_url=database_url),
        }
        for settings in stores.values():
            store_cells(settings, cell_count)
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
        print(f"{cell_count:,} cells")
        measurements = start_tipg(stack, uvicorn, database_url) if uvicorn else {}
        for store_name, settings in stores.items():
            measurements |= start_streetrisk(stack, store_name, settings)
        print_report(measurements, round_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("uvicorn", nargs="?", help="the uvicorn program of an environment that has tipg")
    parser.add_argument("--cells", type=int, nargs="+", default=[200_000], help="the size of each store to measure")
    parser.add_argument("--rounds", type=int, default=5, help="the number of times that each figure is measured")
    arguments = parser.parse_args()
    for cell_count in arguments.cells:
        run_benchmark(cell_count, arguments.uvicorn, arguments.rounds)


if __name__ == "__main__":
    main()
