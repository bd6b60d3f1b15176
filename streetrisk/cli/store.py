"""The `streetrisk store` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streetrisk.cli.console import JsonOption, open_context, print_result, show_progress_bars

if TYPE_CHECKING:
    from streetrisk.service.admin.backup import CopyReport


def move_store(as_json: JsonOption = False) -> None:
    """Copy the store in the data directory to STREETRISK_DATABASE_URL and STREETRISK_FILES_URL."""
    from streetrisk.service.admin import backup

    with open_context() as context, show_progress_bars() as progress:
        report = backup.move_store(context, progress)
    message = f"Copied {_format_counts(report)} to the new store. The data directory is unchanged."
    print_result(report, message, as_json=as_json)


def back_up_store(
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.")], as_json: JsonOption = False
) -> None:
    """Save a consistent snapshot of the database and all files. The service may keep running."""
    from streetrisk.service.admin import backup

    with open_context() as context, show_progress_bars() as progress:
        report = backup.back_up_store(context, directory, progress)
    print_result(report, f"Copied {_format_counts(report)} to {directory}.", as_json=as_json)


def restore_store(
    directory: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="A backup, or another data directory.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Restore a backup into an empty store."""
    from streetrisk.service.admin import backup

    with open_context() as context, show_progress_bars() as progress:
        report = backup.restore_store(context, directory, progress)
    print_result(report, f"Copied {_format_counts(report)} from {directory}.", as_json=as_json)


def _format_counts(report: CopyReport) -> str:
    return f"{sum(report.rows.values()):,} rows and {report.files:,} files"
