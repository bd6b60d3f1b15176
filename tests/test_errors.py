import ast
import re
from pathlib import Path

import pytest

import streetrisk
from streetrisk.errors import TooLargeError, format_flags

PACKAGE_DIRECTORY = Path(streetrisk.__file__).parent
FLAG_PATTERN = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# A flag of another program: `hf download --revision`.
ALLOWED_FLAGS = {("inference/hub.py", "--revision")}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Set `date_format`.", "Set --date-format."),
        ("Set `date_format=%d/%m/%Y`.", "Set --date-format %d/%m/%Y."),
        ("Set `pedestrian=MODE=walk` or `dry_run=true`.", "Set --pedestrian MODE=walk or --dry-run."),
        ("The column `year` is empty.", "The column `year` is empty."),
    ],
)
def test_listed_parameters_are_formatted_as_flags(text, expected):
    assert format_flags(text, ["date_format", "pedestrian", "dry_run"]) == expected


def test_prefix_keeps_the_class_code_and_parameters():
    error = TooLargeError("Too many rows.", code="too_many_rows", parameters=["layer"]).with_prefix("a.csv: ")
    assert type(error) is TooLargeError
    assert (str(error), error.code, error.parameters) == ("a.csv: Too many rows.", "too_many_rows", ("layer",))


def list_string_literals(path):
    """Return the string constants and f-string parts of a module, without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [value for value in constants if isinstance(value, str)]


def test_no_message_outside_the_cli_contains_a_flag():
    flags = {
        (path.relative_to(PACKAGE_DIRECTORY).as_posix(), flag)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "cli")
        for text in list_string_literals(path)
        for flag in FLAG_PATTERN.findall(text)
    }
    assert sorted(flags - ALLOWED_FLAGS) == []
