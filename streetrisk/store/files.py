"""The file store for uploads, results and models: a local directory or any fsspec URL."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from streetrisk.errors import InvalidInputError, NotFoundError, OutageError, UnavailableError, is_disk_full

_PARTIAL_SUFFIX = ".partial"
_CHUNK_BYTES = 2**20


class FileStore:
    """Files by key, such as `panoramas/ID`. Callers must validate any user input that becomes part of a key."""

    def __init__(self, url: str) -> None:
        try:
            # Other processes write here too, so a cached listing would be stale.
            self._filesystem, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InvalidInputError(f"Invalid STREETRISK_FILES_URL: {error}") from error
        self._root = root.rstrip("/")
        self._is_local = isinstance(self._filesystem, LocalFileSystem)

    @property
    def url(self) -> str:
        return str(self._filesystem.unstrip_protocol(self._root))

    def write(self, key: str, content: bytes | IO[bytes]) -> None:
        """Write a file atomically: a reader sees either the old content or all of the new."""
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        with self._translate_storage_errors(key):
            if self._filesystem.async_impl:
                self._upload_object(self._get_path(key), source)
            else:
                self._write_and_rename(self._get_path(key), source)

    def open(self, key: str) -> IO[bytes]:
        with self._translate_storage_errors(key):
            file: IO[bytes] = self._filesystem.open(self._get_path(key), "rb")
        return file

    def read(self, key: str) -> bytes:
        with self._translate_storage_errors(key):
            return bytes(self._filesystem.cat_file(self._get_path(key)))

    def delete(self, key: str) -> None:
        """Delete a file, or all files under a prefix. A missing key is not an error."""
        with self._translate_storage_errors(key), suppress(FileNotFoundError):
            self._filesystem.rm(self._get_path(key), recursive=True)

    def exists(self, key: str) -> bool:
        # fsspec's `exists` can report an outage as a missing file.
        with self._translate_storage_errors(key), suppress(FileNotFoundError, NotADirectoryError):
            return bool(self._filesystem.info(self._get_path(key)))
        return False

    def is_older_than(self, key: str, time: datetime) -> bool:
        """Return whether the file exists and was last modified before `time`."""
        with self._translate_storage_errors(key), suppress(FileNotFoundError):
            return bool(self._filesystem.modified(self._get_path(key)).timestamp() < time.timestamp())
        return False

    def list_names(self, prefix: str) -> list[str]:
        """Return the sorted names of the files and directories directly under `prefix`."""
        with self._translate_storage_errors(prefix), suppress(FileNotFoundError):
            paths = self._filesystem.ls(self._get_path(prefix), detail=False)
            return sorted(path.rpartition("/")[2] for path in paths)
        return []

    def list_files(self, prefix: str = "", *, include_partial: bool = False) -> dict[str, Any]:
        """Return the metadata of all files under `prefix`, by key. A file's metadata changes when the file does.

        `include_partial` adds the temporary files of unfinished writes.
        """
        with self._translate_storage_errors(prefix):
            metadata_by_path = self._filesystem.find(self._get_path(prefix), detail=True)
        key_offset = len(self._root) + 1
        return {
            path[key_offset:]: metadata
            for path, metadata in metadata_by_path.items()
            if include_partial or not path.endswith(_PARTIAL_SUFFIX)
        }

    def check_writable(self) -> None:
        """Raise `UnavailableError` unless a file can be written."""
        key = f"{uuid.uuid4().hex}{_PARTIAL_SUFFIX}"
        try:
            self.write(key, b"probe")
        except NotFoundError as error:
            raise UnavailableError("The bucket or directory of STREETRISK_FILES_URL does not exist.") from error
        self.delete(key)

    def _upload_object(self, path: str, source: IO[bytes]) -> None:
        """Write to an object store, where a file is visible only once committed, and a rename would be a copy."""
        file = self._filesystem.open(path, "wb", autocommit=False)
        try:
            with file:
                shutil.copyfileobj(source, file, _CHUNK_BYTES)
        except BaseException:
            file.discard()
            raise
        file.commit()

    def _write_and_rename(self, path: str, source: IO[bytes]) -> None:
        temporary_path = f"{path}.{uuid.uuid4().hex}{_PARTIAL_SUFFIX}"
        self._filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
        try:
            with self._filesystem.open(temporary_path, "wb") as file:
                shutil.copyfileobj(source, file, _CHUNK_BYTES)
                if self._is_local:
                    # The row that refers to the file survives a power failure, so the file must too.
                    file.flush()
                    os.fsync(file.fileno())
            self._filesystem.mv(temporary_path, path)
        except BaseException:
            with suppress(OSError):
                self._filesystem.rm_file(temporary_path)
            raise

    def _get_path(self, key: str) -> str:
        return f"{self._root}/{key}"

    @contextmanager
    def _translate_storage_errors(self, key: str) -> Iterator[None]:
        # Remote stores raise the errors of their client libraries, whose text can contain signed URLs.
        storage_error_type = OSError if self._is_local else Exception
        try:
            yield
        except FileNotFoundError as error:
            raise NotFoundError(f"The file store has no {key}.") from error
        except storage_error_type as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            is_permanent = self._is_local or is_disk_full(error) or isinstance(error, PermissionError)
            error_type = UnavailableError if is_permanent else OutageError
            raise error_type(f"The file store is unavailable: {cause}.") from error
