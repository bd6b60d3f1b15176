"""Fixtures for all tests: stores, servers, API clients, the CLI, and optional data and models."""

import logging
import os
import shutil
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import servers


def skip_or_fail(reason):
    """Skip the test, except in CI, which has every program and data set: there a skip would hide a broken set-up."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _clear_imagery_environment():
    """Keep every test from reaching the imagery provider that the developer has configured."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith("STREETRISK_IMAGERY_"):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def _clear_dbos_log_handlers():
    """DBOS logs to the standard error of its first start, which pytest closes at the end of that test."""
    yield
    logging.getLogger("dbos").handlers.clear()


@pytest.fixture(scope="session")
def require_program():
    """A function that returns the path of an installed program, or skips the test."""
    return lambda name: shutil.which(name) or skip_or_fail(f"{name} is not installed")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real cities, crash files, panoramas and labelled images, which is not in the repository."""
    directory = Path(os.environ.get("STREETRISK_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        skip_or_fail("no real data: set STREETRISK_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def stride_checkpoint(tmp_path_factory):
    from tests.support.stride_reference import generate_reference_tensors, save_checkpoint

    tensors = {f"module.{name}": tensor for name, tensor in generate_reference_tensors().items()}
    return save_checkpoint(tmp_path_factory.mktemp("stride") / "checkpoint.pth", tensors)


@pytest.fixture(scope="session")
def dinov2():
    """The encoder of the shipped detector, which is downloaded on first use."""
    import torch

    from streetrisk.errors import UnavailableError
    from streetrisk.inference.dino.dinov2 import load_pretrained_dinov2

    try:
        return load_pretrained_dinov2(torch.device("cpu"))
    except UnavailableError as error:
        skip_or_fail(str(error))


@pytest.fixture(scope="session")
def detr():
    """The detector of the shipped clip model, which is downloaded on first use."""
    import torch

    from streetrisk.errors import UnavailableError
    from streetrisk.inference.clips.detection.detr import DetrDetector

    try:
        return DetrDetector(torch.device("cpu"))
    except UnavailableError as error:
        skip_or_fail(str(error))


@pytest.fixture(scope="session")
def postgres_url():
    bin_directory = servers.find_postgis_bin_directory()
    if bin_directory is None:
        skip_or_fail("PostgreSQL with PostGIS is not installed")
    with servers.run_postgres_server(bin_directory) as url:
        yield url


@pytest.fixture
def redis(require_program):
    require_program("redis-server")
    with servers.create_redis_server() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with servers.run_s3_server() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def s3_url(s3):
    return f"s3://streetrisk/{uuid.uuid4().hex}"


@pytest.fixture
def embedded_settings(tmp_path):
    from streetrisk.settings import Settings

    return Settings(data_dir=tmp_path / "data", database_url=None, redis_url=None, files_url=None, public_url=None)


@pytest.fixture
def postgis_settings(embedded_settings, postgres_url):
    import psycopg

    database_name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database_name}")
    yield embedded_settings.model_copy(update={"database_url": f"{postgres_url}/{database_name}"})
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE {database_name} WITH (FORCE)")


@pytest.fixture(params=["embedded", pytest.param("postgis", marks=pytest.mark.slow)])
def settings(request):
    """The settings of an empty store, once for each database."""
    return request.getfixturevalue(f"{request.param}_settings")


@pytest.fixture
def context(settings):
    from streetrisk.service.context import Context

    with Context(settings) as context:
        yield context


@pytest.fixture
def client(context):
    """A client of the API. No worker runs, so jobs stay queued."""
    from fastapi.testclient import TestClient

    from streetrisk.api.app import create_app

    with TestClient(create_app(context), base_url="http://localhost") as client:
        yield client


@pytest.fixture
def make_client(settings):
    """A function that creates another app on the same store, with overridden settings, and returns its client."""
    from fastapi.testclient import TestClient

    from streetrisk.api.app import create_app
    from streetrisk.service.context import Context
    from streetrisk.settings import Settings

    with ExitStack() as stack:

        def create_client(base_url="http://localhost", is_shared=False, **overrides):
            context = stack.enter_context(Context(Settings(**dict(settings) | overrides)))
            app = create_app(context, is_shared=is_shared)
            return stack.enter_context(TestClient(app, base_url, root_path=context.settings.path_prefix))

        yield create_client


@pytest.fixture
def post_job(client, context):
    """A function that posts a job, runs it in this thread and returns its result. That is faster than a worker."""
    from streetrisk.service.worker.runner import run_job

    def post_and_run_job(path, *files, **request_options):
        uploads = [("file", (f"file{index}", content)) for index, content in enumerate(files)]
        response = client.post(path, files=uploads or None, **request_options)
        if response.status_code != 202:
            return response
        run_job(context, response.json()["id"])
        return client.get(f"{response.headers['Location']}/result")

    return post_and_run_job


@pytest.fixture
def worker(context):
    from streetrisk.service.worker.process import run_worker

    with run_worker(context):
        yield


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs a command in this process, and returns its exit code, standard output and standard error."""
    from streetrisk.cli.main import main

    def run_command(settings, *arguments):
        for name, value in servers.build_environment(settings).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("sys.argv", ["streetrisk", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
