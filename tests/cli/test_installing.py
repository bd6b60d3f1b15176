"""The built wheel, run outside the checkout with the commands and health checks of compose.yaml and the Dockerfile."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support import synthetic_city
from tests.support.servers import build_environment, find_free_port, run_process, wait_until

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from only the files that the Dockerfile copies."""
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "streetrisk", source / "streetrisk", ignore=shutil.ignore_patterns("__pycache__"))
    for name in re.search(r"^COPY (.+) \./$", DOCKERFILE, re.MULTILINE)[1].split():
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "."], cwd=source, check=True
    )
    return next(source.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = {path for path in (ROOT / "streetrisk").rglob("*") if path.is_file() and path.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(ROOT).as_posix() for path in files}


def test_the_containers_commands_serve_a_town(wheel, postgis_settings, redis, tmp_path):
    services, port = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"], str(find_free_port())
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "installed")
    env = build_environment(postgis_settings) | {
        "STREETRISK_REDIS_URL": redis.url,
        "PYTHONPATH": str(tmp_path / "installed"),
    }
    env |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "no_proxy": "127.0.0.1"}
    assert all(name in env for name in services["api"]["environment"] if name.startswith("STREETRISK_"))

    def here(command):
        return [part.replace("/tmp/", f"{tmp_path}/").replace("8000", port).replace("$$", "$") for part in command]

    def run(command):
        return subprocess.run(here(command), env=env, cwd=tmp_path, capture_output=True, text=True)

    checks = [json.loads(re.search(r"HEALTHCHECK.*\n\s+CMD (.*)", DOCKERFILE)[1])]
    checks.append(["sh", "-c", services["light-worker"]["healthcheck"]["test"][1]])
    assert all(run(check).returncode for check in checks)
    key = run(["streetrisk", "keys", "create", "admin", "--role", "write"]).stdout.strip()
    with ExitStack() as stack:
        for command in ([*services["api"]["command"], "--port", port], services["light-worker"]["command"]):
            stack.enter_context(run_process(here(["streetrisk", *command]), env, cwd=tmp_path))
        for check in checks:
            wait_until(lambda check=check: run(check).returncode == 0)
        client = stack.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"X-API-Key": key}, timeout=120, trust_env=False)
        )
        client.post("/v1/areas/town/streets", files={"file": synthetic_city.make_grid(4).to_json()})
        assert client.post("/v1/areas/town/fit?wait=100").json()["basis"] == ["streets"]
        assert client.get("/readyz").json() == {"status": "ok", "redis": "ok", "workers": {"models": 0, "light": 1}}
        assert all(client.get(path).is_success for path in ("/", "/viewer/main.js", "/v1/areas/town/report"))
