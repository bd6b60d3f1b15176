"""Writing a local file so that readers never see it incomplete."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` if the block succeeds."""
    # A directory, because some writers refuse an existing file or create side files.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        temporary_path.replace(path)
