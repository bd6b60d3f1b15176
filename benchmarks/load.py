"""Read tiles and point estimates from 64 clients while one city is repeatedly imported and refitted. Requires wrk.

    python benchmarks/load.py CITIES embedded|cluster [--minutes 10]

This counts errors and samples memory, and does not measure speed. It fails on any error, or if a process's peak memory
in the last third of the run is 10% above its peak in the middle third.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from prometheus_client.parser import text_string_to_metric_families

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.stores import STORE_KINDS, create_temporary_store
from tests.support import servers
from tests.support.tiles import get_tile_at

CLIENT_COUNT = 64
AREA_PATH = "/v1/areas/city"
MAX_MEMORY_GROWTH = 1.1
# A cache that is still filling would look like a leak, and one of this size is full within the first third.
TILE_CACHE_MB = 8
WRK_SCRIPT = """
local paths = {}
function init(arguments) for path in io.lines(arguments[1]) do paths[#paths + 1] = path end end
function request() return wrk.format("GET", paths[math.random(#paths)]) end
"""


def generate_request_paths(city_directory):
    """Yield a tile path and a point path for each of 2,000 crash positions."""
    generator = random.Random(0)
    positions = pd.read_csv(city_directory / "crashes_fit.csv")[["lat", "lon"]].dropna()
    for lat, lon in positions.sample(2000, random_state=0).values:
        tile = get_tile_at(lat, lon, generator.randint(11, 16))
        layer = generator.choice(["cells", "sites", "corridors", "crashes"])
        extension = generator.choice(["mvt"] * 9 + ["png"])
        yield f"/tiles/{layer}/{tile.z}/{tile.x}/{tile.y}.{extension}"
        yield f"/v1/risk?lat={lat}&lon={lon}"


def run_area_job(client, kind, upload_path=None):
    files = upload_path and {"file": (upload_path.name, upload_path.read_bytes())}
    client.post(f"{AREA_PATH}/{kind}?wait=3600", files=files, timeout=None).raise_for_status()


def import_and_fit_area(client, city_directory):
    run_area_job(client, "streets", next(city_directory.glob("streets.*")))
    run_area_job(client, "crashes", city_directory / "crashes_fit.csv")
    run_area_job(client, "fit")


def refit_until_exit(client, city_directory, wrk_process):
    """Import and fit the area repeatedly until `wrk_process` exits. Return the number of fits."""
    fit_count = 0
    while wrk_process.poll() is None:
        for crash_file in client.get(AREA_PATH).json()["crash_files"]:
            client.delete(f"{AREA_PATH}/crashes/{crash_file['id']}").raise_for_status()
        import_and_fit_area(client, city_directory)
        fit_count += 1
    return fit_count


def count_responses_by_status(client):
    counts = Counter()
    for family in text_string_to_metric_families(client.get("/metrics").text):
        for sample in family.samples:
            if sample.name == "streetrisk_requests_total":
                counts[int(sample.labels["status"])] += int(sample.value)
    return dict(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cities", type=Path, help="a directory with porto_alegre/")
    parser.add_argument("store", choices=STORE_KINDS)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    city_directory = arguments.cities / "porto_alegre"
    work_directory = Path(tempfile.mkdtemp(prefix="load-"))
    log_path = work_directory / "log"
    (work_directory / "paths").write_text("\n".join(generate_request_paths(city_directory)))
    (work_directory / "read.lua").write_text(WRK_SCRIPT)
    print(f"Service log: {log_path}", flush=True)
    with create_temporary_store(arguments.store) as (settings, _), log_path.open("w") as log_file:
        environment = servers.build_environment(settings) | {"STREETRISK_TILE_CACHE_MB": str(TILE_CACHE_MB)}
        with servers.run_service(environment, stderr=log_file) as (server, client), ThreadPoolExecutor(1) as pool:
            import_and_fit_area(client, city_directory)
            api_process = psutil.Process(server.pid)
            processes = {"API": api_process, "worker": api_process.children()[0]}
            samples_mb = []
            command = ["wrk", "-t1", f"-c{CLIENT_COUNT}", f"-d{round(arguments.minutes * 60)}s", "--timeout", "60s"]
            command += ["--latency", "-H", "Accept-Encoding: gzip", "-s", "read.lua", str(client.base_url), "paths"]
            with subprocess.Popen(command, cwd=work_directory, stdout=subprocess.PIPE, text=True) as wrk_process:
                fit_count = pool.submit(refit_until_exit, client, city_directory, wrk_process)
                while wrk_process.poll() is None:
                    samples_mb.append([process.memory_info().rss / 2**20 for process in processes.values()])
                    time.sleep(0.5)
                wrk_report = wrk_process.stdout.read()
            print(wrk_report, f"{fit_count.result()} rounds of imports and a refit", sep="")
            status_counts = count_responses_by_status(client)
            print("Responses by status:", status_counts)
    lock_error_count = log_path.read_text().count("is locked")
    print(f'"database is locked" in the log: {lock_error_count}')
    peaks_mb = np.array([third.max(axis=0) for third in np.array_split(np.array(samples_mb), 3)])
    for name, process_peaks_mb in zip(processes, peaks_mb.T, strict=True):
        print(f"{name}: peak memory in each third of the run, MB: {process_peaks_mb.round().tolist()}")
    has_errors = lock_error_count or max(status_counts) >= 400 or re.search("Socket errors|Non-2xx", wrk_report)
    has_leak = (peaks_mb[2] > MAX_MEMORY_GROWTH * peaks_mb[1]).any()
    sys.exit(bool(has_errors or has_leak))


if __name__ == "__main__":
    main()
