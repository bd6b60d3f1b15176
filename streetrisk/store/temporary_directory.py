"""A temporary directory for each process. It can hold crash records, so that of a killed process must be deleted."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streetrisk.store.worker_locks import hold_lock_file, is_lock_held


@contextmanager
def use_temporary_directory(parent: Path) -> Iterator[Path]:
    """Point `tempfile` at a new directory in `parent`, after deleting the directories of dead processes."""
    for existing_directory in parent.glob("*/"):
        if not is_lock_held(existing_directory.with_suffix(".lock")):
            shutil.rmtree(existing_directory, ignore_errors=True)
    directory = parent / uuid.uuid4().hex
    previous_directory = tempfile.tempdir
    with hold_lock_file(directory.with_suffix(".lock")):
        directory.mkdir()
        tempfile.tempdir = str(directory)
        try:
            yield directory
        finally:
            tempfile.tempdir = previous_directory
            shutil.rmtree(directory, ignore_errors=True)
