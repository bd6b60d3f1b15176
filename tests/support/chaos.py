"""A chaos test: it runs mixed jobs on synthetic areas while killing the service's processes, and checks the store."""

import json
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import httpx
import psutil
import sqlalchemy as sa

from streetrisk.service.context import Context
from streetrisk.store import schema
from tests.support import servers, synthetic_city
from tests.support.images import make_gps_tags, make_image_bytes

_MAX_OPEN_JOBS = 8
_PANORAMA_AREA_INTERVAL = 7
_STALL_TIMEOUT_S = 300
_GRID_SIZE = 8
_GRID = synthetic_city.make_grid(_GRID_SIZE)
_STREETS = _GRID.to_json(drop_id=True).encode()
_ZONES = _GRID.dissolve().assign(geometry=lambda lines: lines.envelope).to_json().encode()


@dataclass
class JobRequest:
    kind: str
    area: str
    path: str
    file: bytes | None = None
    crash_count: int = 0
    job: dict = field(default_factory=dict)
    """The job's latest state. Empty until the request is sent."""

    @property
    def has_ended(self):
        return bool(self.job.get("ended_at"))


def build_area_requests(area_index, with_models):
    """Return the requests for one area. They are sent in this order, without waiting for earlier jobs."""
    area = f"town{area_index}"
    requests = [JobRequest("streets", area, f"/v1/areas/{area}/streets", _STREETS)]
    for years in (range(2015, 2018), range(2018, 2020)):
        table = synthetic_city.make_crash_table(_GRID_SIZE, years, seed=area_index)
        content = table.to_csv(index=False).encode()
        requests.append(JobRequest("crashes", area, f"/v1/areas/{area}/crashes", content, len(table)))
    requests += [
        JobRequest("fit", area, f"/v1/areas/{area}/fit"),
        JobRequest("score", area, f"/v1/networks/score?area={area}", _STREETS),
        JobRequest("summary", area, f"/v1/summary?area={area}", _ZONES),
        JobRequest("backtest", area, f"/v1/areas/{area}/backtest"),
    ]
    if with_models and area_index % _PANORAMA_AREA_INTERVAL == 0:
        # The first image is sent twice, and must be stored once.
        for seed in (1, 2, 1):
            image = make_image_bytes(gps=make_gps_tags(10, 10 + area_index), seed=seed)
            requests.append(JobRequest("panorama", area, f"/v1/panoramas?area={area}", image))
    return requests


class Service:
    """On SQLite, `serve` with its worker and a second worker. On PostGIS, two API processes and two workers."""

    def __init__(self, stack: ExitStack, settings, log):
        env = servers.build_environment(settings) | {"OMP_NUM_THREADS": "1"}
        is_cluster = bool(settings.database_url)
        serve_arguments = ["serve", "--no-worker"] if is_cluster else ["serve"]
        self._ports = [servers.find_free_port() for _ in range(2 if is_cluster else 1)]
        self.disruptions = {}
        for index, port in enumerate(self._ports):
            api = servers.Daemon(servers.build_command(*serve_arguments, "--port", port), env=env, log=log)
            worker = servers.Daemon(servers.build_command("worker"), env=env, log=log)
            self.disruptions[f"API {index}"] = stack.enter_context(api).restart
            self.disruptions[f"worker {index}"] = stack.enter_context(worker).restart
        if not is_cluster:
            self.disruptions["supervised worker"] = lambda: _kill_children(api.process.pid)
        self._client = stack.enter_context(httpx.Client(timeout=120, trust_env=False))

    def send_request(self, method, path, **request_options):
        """Send a request to a random API process, and retry after a connection error or a 503."""

        def send_once():
            url = f"http://127.0.0.1:{random.choice(self._ports)}{path}"
            with suppress(httpx.TransportError):
                response = self._client.request(method, url, **request_options)
                assert response.is_success or response.status_code == 503, response.text
                return response if response.is_success else None
            return None

        return servers.wait_until(send_once, _STALL_TIMEOUT_S)

    def fetch_jobs(self):
        return {job["id"]: job for job in self.send_request("GET", "/v1/jobs?limit=1000").json()["jobs"]}


def _kill_children(pid):
    for child in psutil.Process(pid).children():
        child.kill()


def _restart_postgres(postgres):
    postgres.stop()
    time.sleep(1)
    postgres.start()


def run_chaos(settings, log_path, *, towns, rounds, with_models, postgres=None, redis=None, seed=0):
    """Run the jobs of `towns` areas, apply each disruption `rounds` times at random points, and return a summary."""
    requests = [request for area_index in range(towns) for request in build_area_requests(area_index, with_models)]
    with ExitStack() as stack:
        service = Service(stack, settings, stack.enter_context(log_path.open("a")))
        if postgres:
            service.disruptions["PostgreSQL"] = lambda: _restart_postgres(postgres)
            service.disruptions["Redis"] = redis.restart
        disruption_counts = _run_requests(service, requests, rounds, random.Random(seed))
        # A request that was interrupted and sent again may have created an extra job.
        servers.wait_until(lambda: all(job["ended_at"] for job in service.fetch_jobs().values()))
        _check_results(service, settings, requests)
    log_entries = [json.loads(line) for line in log_path.read_text().splitlines() if line.startswith("{")]
    return {
        "jobs": len(requests),
        "outcomes": dict(Counter(request.job["error"] or request.job["status"] for request in requests)),
        "disruptions": dict(disruption_counts),
        "requeued": sum(entry["message"] == "Requeued a job of a dead worker" for entry in log_entries),
    }


def _run_requests(service, requests, rounds, rng):
    """Send the requests, disrupt the service until all jobs have ended, and return the count of each disruption."""
    # Pairs of the number of ended jobs at which a disruption is due, and its name.
    schedule = sorted((rng.uniform(0, len(requests) - 2), name) for name in [*service.disruptions] * rounds)
    disruption_counts = Counter()
    unsent_requests = list(requests)
    deadline = time.monotonic() + _STALL_TIMEOUT_S
    while not all(request.has_ended for request in requests):
        open_requests = [request for request in requests if request.job and not request.has_ended]
        assert time.monotonic() < deadline, (
            f"no job ended within {_STALL_TIMEOUT_S} s: {[r.job for r in open_requests]}"
        )
        while unsent_requests and len(open_requests) < _MAX_OPEN_JOBS:
            request = unsent_requests.pop(0)
            files = {"file": request.file} if request.file else None
            request.job = service.send_request("POST", request.path, files=files).json()
            open_requests.append(request)
        time.sleep(rng.uniform(0, 0.2))
        jobs_by_id = service.fetch_jobs()
        for request in open_requests:
            request.job = jobs_by_id[request.job["id"]]  # A KeyError means that an accepted job was lost.
            if request.has_ended:
                deadline = time.monotonic() + _STALL_TIMEOUT_S
        ended_count = sum(request.has_ended for request in requests)
        while schedule and schedule[0][0] <= ended_count:
            _, name = schedule.pop(0)
            service.disruptions[name]()
            disruption_counts[name] += 1
    return disruption_counts


def _check_results(service, settings, requests):
    # Three kills during one job fail it, by design. The later results of its area are then unpredictable.
    failed_areas = {request.area for request in requests if request.job["error_code"] == "worker_died"}
    with Context(settings) as context, context.database.read() as connection:
        for area in {request.area for request in requests} - failed_areas:
            _check_area(service, connection, area, [request for request in requests if request.area == area])


def _check_area(service, connection, area, requests):
    def count_rows(table):
        return connection.scalar(sa.select(sa.func.count()).where(table.c.area == area))

    assert {request.job["status"] for request in requests} == {"succeeded"}, [request.job for request in requests]
    results = {}
    for request in requests:
        result = service.send_request("GET", f"/v1/jobs/{request.job['id']}/result")
        results[request.kind] = result
        if request.kind == "panorama":
            service.send_request("GET", f"/v1/panoramas/{result.json()['id']}/image")
    area_info = service.send_request("GET", f"/v1/areas/{area}").json()
    fit = results["fit"].json()
    assert area_info["fit_is_current"]
    assert len(area_info["crash_files"]) == 2
    assert count_rows(schema.crashes) == sum(request.crash_count for request in requests)
    assert (count_rows(schema.cells), count_rows(schema.sites)) == (fit["cells"], fit["sites"])
    assert len(results["score"].json()["features"]) == len(_GRID)
    assert count_rows(schema.panoramas) == len({request.file for request in requests if request.kind == "panorama"})
