"""Error reporting of the `streetrisk` command."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from streetrisk.cli.main import TRAINING_LIBRARIES
from streetrisk.errors import InvalidInputError
from tests.support.servers import build_environment


def make_key_listing_fail(monkeypatch, error):
    def raise_error(context):
        raise error

    monkeypatch.setattr("streetrisk.service.admin.access_keys.list_keys", raise_error)


def test_error_parameters_are_printed_as_flags(run_cli, embedded_settings, monkeypatch):
    make_key_listing_fail(monkeypatch, InvalidInputError("Set `date_format=%Y`.", parameters=["date_format"]))
    assert run_cli(embedded_settings, "keys", "list") == (1, "", "Error: Set --date-format %Y.\n")


@pytest.mark.slow
def test_training_command_names_the_extra_of_a_missing_library(embedded_settings, tmp_path):
    # A None entry in `sys.modules` makes the import fail as if the library were not installed.
    script = f"import sys; sys.modules.update(dict.fromkeys({list(TRAINING_LIBRARIES)})); import streetrisk.__main__"
    command = [sys.executable, "-c", script, "train", "detector", tmp_path, tmp_path / "model"]
    result = subprocess.run(command, env=build_environment(embedded_settings), capture_output=True, text=True)
    assert result.returncode == 1
    assert "pip install '.[train]'" in result.stderr
    assert "Traceback" not in result.stderr


def test_missing_submodule_is_attributed_to_its_library(run_cli, embedded_settings, monkeypatch):
    make_key_listing_fail(monkeypatch, ModuleNotFoundError("No module named 'sklearn.metrics'", name="sklearn.metrics"))
    assert "needs scikit-learn, which is in the `train` extra" in run_cli(embedded_settings, "keys", "list")[2]


def test_other_missing_modules_are_not_attributed_to_the_extra(run_cli, embedded_settings, monkeypatch):
    make_key_listing_fail(monkeypatch, ModuleNotFoundError("No module named 'shapely'", name="shapely"))
    with pytest.raises(ModuleNotFoundError):
        run_cli(embedded_settings, "keys", "list")


def test_training_libraries_match_the_extra():
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    requirements = pyproject["project"]["optional-dependencies"]["train"]
    assert {re.match(r"[\w-]+", requirement)[0] for requirement in requirements} == set(TRAINING_LIBRARIES.values())
