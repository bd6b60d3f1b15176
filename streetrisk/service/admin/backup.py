"""Moving, backing up and restoring a store. A backup is an ordinary data directory."""

import shutil
import tempfile
from pathlib import Path

from pydantic import BaseModel

from streetrisk.errors import ConflictError, InvalidInputError
from streetrisk.progress import ProgressCallback
from streetrisk.service.admin.health import count_live_workers
from streetrisk.service.context import DATABASE_FILE, FILES_DIRECTORY, Context
from streetrisk.store import backup


class CopyReport(BaseModel):
    rows: dict[str, int]
    files: int


def move_store(context: Context, progress: ProgressCallback) -> CopyReport:
    """Copy the store in the data directory to the configured database and file store. The source is not changed."""
    if not context.settings.database_url:
        raise InvalidInputError(
            "Set STREETRISK_DATABASE_URL to the target database, and optionally STREETRISK_FILES_URL."
        )
    _require_store(context.data_dir)
    with _open_embedded_store(context, context.data_dir) as source:
        if any(count_live_workers(source).values()):
            raise ConflictError(
                f"A worker is running on {context.data_dir}, and its changes would be lost. Stop the service first."
            )
        return _copy_store(source, context, progress)


def back_up_store(context: Context, directory: Path, progress: ProgressCallback) -> CopyReport:
    """Write a consistent snapshot to the new `directory`, which appears atomically. The service may keep running."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise ConflictError(f"{directory} already exists. Choose a new or empty directory.")
    if not context.settings.database_url:
        _require_store(context.data_dir)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f"{directory.name}.", directory.parent) as temporary_directory:
        with _open_embedded_store(context, Path(temporary_directory, "store")) as target:
            report = _copy_store(context, target, progress)
        target.data_dir.replace(directory)
    return report


def restore_store(context: Context, directory: Path, progress: ProgressCallback) -> CopyReport:
    """Copy the backup in `directory` to the configured store, which must be empty. The backup is not changed."""
    _require_store(directory)
    with tempfile.TemporaryDirectory(dir=context.data_dir) as temporary_directory:
        # Opening a database migrates it, so open a copy of it and of its write-ahead log.
        for path in directory.glob(f"{DATABASE_FILE}*"):
            if path.is_file():
                shutil.copyfile(path, Path(temporary_directory, path.name))
        files_url = str(directory.resolve() / FILES_DIRECTORY)
        with _open_embedded_store(context, Path(temporary_directory), files_url) as source:
            return _copy_store(source, context, progress)


def _require_store(directory: Path) -> None:
    path = directory / DATABASE_FILE
    if not path.is_file() or path.stat().st_size == 0:
        raise InvalidInputError(f"{directory} contains no store: {DATABASE_FILE} is missing or empty.")


def _open_embedded_store(context: Context, directory: Path, files_url: str | None = None) -> Context:
    """Return a context on the SQLite database in `directory`, with the other settings of `context`."""
    overrides = {"data_dir": directory, "database_url": None, "files_url": files_url}
    return Context(context.settings.model_copy(update=overrides))


def _copy_store(source: Context, target: Context, progress: ProgressCallback) -> CopyReport:
    """Copy the files, then the rows in one transaction, so that a failed copy can be run again."""
    has_separate_files = source.files.url != target.files.url
    copied_files = {}
    with target.database.write() as target_connection:
        if backup.has_data(target_connection):
            raise ConflictError("The target store already contains data. Use an empty database or data directory.")
        if has_separate_files:
            # A first pass before the snapshot leaves few files that could be deleted before they are copied.
            copied_files = backup.copy_files(source.files, target.files, {}, progress)
        with source.database.read() as source_connection:
            backup.has_data(source_connection)  # The snapshot starts with the first query.
            if has_separate_files:
                copied_files = backup.copy_files(source.files, target.files, copied_files, progress)
            row_counts = backup.copy_rows(source_connection, target_connection, progress)
            return CopyReport(rows=row_counts, files=len(copied_files))
