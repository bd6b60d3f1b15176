"""Options, context and output helpers that several commands use."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streetrisk.progress import CallbackProgressReporter, ProgressCallback, ProgressReporter

if TYPE_CHECKING:
    from streetrisk.service.context import Context

JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
AreaOption = Annotated[str, typer.Option(help="The name of the city or study area.")]
CrsOption = Annotated[
    str | None, typer.Option(help="The file's CRS, such as EPSG:27700, if it declares none or a wrong one.")
]
LayerOption = Annotated[str | None, typer.Option(help="The layer or sheet to read, if the file has several.")]


def open_context() -> Context:
    """Return a context with the settings of the environment."""
    from streetrisk.service.context import Context
    from streetrisk.settings import read_settings

    return Context(read_settings())


@contextmanager
def open_context_with_progress() -> Iterator[tuple[Context, ProgressReporter]]:
    """Yield a context, and a reporter that shows one progress bar for all stages."""
    with open_context() as context, show_progress_bars() as progress:
        yield context, CallbackProgressReporter(lambda _, fraction: progress("Working", fraction))
        progress("Working", 1)


@contextmanager
def show_progress_bars() -> Iterator[ProgressCallback]:
    """Yield a callback that shows one bar for each stage, if standard error is a terminal."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    console = Console(stderr=True)
    task_ids: dict[str, TaskID] = {}
    with Progress(console=console, disable=not console.is_terminal, redirect_stdout=False) as bars:

        def update_bar(stage: str, fraction: float) -> None:
            if stage not in task_ids:
                task_ids[stage] = bars.add_task(stage, total=1)
            bars.update(task_ids[stage], completed=fraction)

        yield update_bar


def print_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_result(value: Any, message: str, *, as_json: bool) -> None:
    """Print `value` as JSON if `as_json`, and otherwise `message`."""
    if as_json:
        print_json(value)
    else:
        print(message)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    # Cells contain user input, which must not be parsed as markup.
    Console(markup=False, emoji=False, highlight=False).print(table)


def describe_rate(expected_per_year: float, interval: tuple[float, float], calibrated: bool) -> str:
    low, high = interval
    calibration = "calibrated" if calibrated else "uncalibrated"
    return f"{expected_per_year:.3g} pedestrian crashes a year (90%: {low:.2g} to {high:.2g}), {calibration}"
