"""Temporary servers and child processes, on free loopback ports."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from pydantic import SecretStr


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=120):
    """Call `condition` until its result is truthy, and return that result."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_s} s"
        time.sleep(0.05)
    return result


def find_postgis_bin_directory():
    """Return the directory of PostgreSQL's programs, or None unless PostGIS is installed with them."""
    initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if default_initdb := shutil.which("initdb"):
        initdb_paths.insert(0, Path(default_initdb))
    for initdb_path in initdb_paths:
        bin_directory = initdb_path.resolve().parent
        share_directory = subprocess.check_output([bin_directory / "pg_config", "--sharedir"], text=True).strip()
        if Path(share_directory, "extension", "postgis.control").exists():
            return bin_directory
    return None


class PostgresUrl(str):
    """A server's URL, without a database name. Its `stop` and `start` attributes simulate an outage."""


@contextmanager
def run_postgres_server(bin_directory):
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments, check=True):
            command = [bin_directory / program, "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=check, stdout=subprocess.DEVNULL)

        port = find_free_port()
        server_options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        url = PostgresUrl(f"postgresql://postgres@127.0.0.1:{port}")
        url.start = lambda: run_program("pg_ctl", "start", "-l", "log", "-o", server_options)
        url.stop = lambda: run_program("pg_ctl", "stop", "-m", "immediate", check=False)
        run_program("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
        url.start()
        try:
            yield url
        finally:
            url.stop()


class Daemon:
    """A process that can be killed and restarted. With a `port`, `start` waits until the process listens on it."""

    def __init__(self, command, port=None, env=None, log=subprocess.DEVNULL):
        self.command = list(map(str, command))
        self.port = port
        self.env = env
        self.log = log
        self.process = None

    def start(self):
        self.process = subprocess.Popen(self.command, env=self.env, stdout=self.log, stderr=self.log)
        if self.port:
            wait_until(self._is_listening)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def _is_listening(self):
        assert self.process.poll() is None, f"{self.command} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


def create_redis_server():
    """Return a `Daemon` that is not yet started, with its `url` as an attribute."""
    port = find_free_port()
    server = Daemon(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port)
    server.url = f"redis://127.0.0.1:{port}"
    return server


@contextmanager
def run_s3_server():
    """Yield a server with the bucket `streetrisk`. Its `environment` keeps S3 clients from contacting other hosts."""
    port = find_free_port()
    with Daemon([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port) as server:
        endpoint = f"http://127.0.0.1:{port}"
        server.environment = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        httpx.put(f"{endpoint}/streetrisk", trust_env=False).raise_for_status()
        yield server


def build_environment(settings):
    """Return the environment of a child process that has the same settings."""
    return os.environ | {f"STREETRISK_{name.upper()}": _format_setting(value) for name, value in settings}


def _format_setting(value):
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return "" if value is None else str(value)


def build_command(*arguments):
    """Return the command line that runs `streetrisk` with `arguments`."""
    return [sys.executable, "-m", "streetrisk", *map(str, arguments)]


@contextmanager
def run_process(command, env, **popen_options):
    with subprocess.Popen(command, env=env, **popen_options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def run_service(env, *arguments, **popen_options):
    """Start `streetrisk serve`, wait until it is ready, and yield the process and an HTTP client for it."""
    port = find_free_port()
    with (
        run_process(build_command("serve", "--port", port, *arguments), env, **popen_options) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):

        def is_ready():
            assert process.poll() is None, "the service exited"
            try:
                return client.get("/readyz").is_success
            except httpx.TransportError:
                return False

        wait_until(is_ready)
        yield process, client
