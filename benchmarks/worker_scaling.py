"""Time a batch of panorama jobs on one single-threaded worker and on two, with the cluster store.

    python benchmarks/worker_scaling.py PANORAMA [--jobs 8]

Both workers load the model before anything is timed. One is then stopped for the single-worker run.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.stores import create_temporary_store
from tests.support import servers

SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
MATRIX_PRODUCT_SCRIPT = """
import numpy, time
matrix = numpy.ones((1000, 1000), "f4")
start = time.perf_counter()
for _ in range(100):
    matrix @ matrix
print(time.perf_counter() - start)
"""
# An image at a repeated position would be scored only once.
_unique_longitudes = (10 + step / 100 for step in itertools.count())


def measure_batch_duration_s(client, image_bytes, job_count):
    """Return the seconds from the first upload to the last result."""
    start = time.perf_counter()
    responses = [
        client.post(f"/v1/panoramas?lat=10&lon={next(_unique_longitudes)}", files={"file": image_bytes})
        for _ in range(job_count)
    ]
    for response in responses:
        assert client.get(f"{response.headers['location']}/result?wait=280").status_code == 200
    return time.perf_counter() - start


def time_matrix_products():
    command = [sys.executable, "-c", MATRIX_PRODUCT_SCRIPT]
    return float(subprocess.check_output(command, env=os.environ | SINGLE_THREAD_ENVIRONMENT))


def measure_hardware_speedup():
    """Return the speed-up of matrix products in two processes. Two logical cores may share one physical core."""
    single_process_s = time_matrix_products()
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(time_matrix_products) for _ in range(2)]
        return 2 * single_process_s / max(future.result() for future in futures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panorama", type=Path)
    parser.add_argument("--jobs", type=int, default=8)
    arguments = parser.parse_args()
    image_bytes = arguments.panorama.read_bytes()
    with create_temporary_store("cluster") as (settings, _), ExitStack() as stack:
        environment = servers.build_environment(settings) | SINGLE_THREAD_ENVIRONMENT
        _, client = stack.enter_context(servers.run_service(environment, "--no-worker", stderr=subprocess.DEVNULL))
        command = servers.build_command("worker", "--queue", "models")
        log_paths = [settings.data_dir / f"worker{index}.log" for index in range(2)]
        workers = []
        for log_path in log_paths:
            log_file = stack.enter_context(log_path.open("w"))
            workers.append(stack.enter_context(servers.run_process(command, environment, stderr=log_file)))
        servers.wait_until(lambda: client.get("/readyz").json()["workers"]["models"] == 2)
        measure_batch_duration_s(client, image_bytes, 2)
        two_workers_s = measure_batch_duration_s(client, image_bytes, arguments.jobs)
        workers[1].terminate()
        workers[1].wait()
        one_worker_s = measure_batch_duration_s(client, image_bytes, arguments.jobs)
        for log_path in log_paths:
            print("One worker's seconds per job:", *re.findall(r'"seconds":([\d.]+)', log_path.read_text()))
    speedup = one_worker_s / two_workers_s
    print(f"{arguments.jobs} panoramas: one worker {one_worker_s:.1f} s, two {two_workers_s:.1f} s, {speedup:.2f}×")
    print(f"Two processes that only multiply matrices are {measure_hardware_speedup():.2f}× as fast as one.")


if __name__ == "__main__":
    main()
