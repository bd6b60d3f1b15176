"""The settings and shared resources that every use case works with."""

import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from streetrisk.errors import UnavailableError
from streetrisk.settings import Settings
from streetrisk.store.files import FileStore

if TYPE_CHECKING:
    from streetrisk.store.database import Database
    from streetrisk.store.redis_client import OptionalRedis
    from streetrisk.store.tile_cache import TileCache

DATABASE_FILE = "streetrisk.db"
FILES_DIRECTORY = "files"


class ModelCache:
    """Loaded models, one for each slot, such as "detector"."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Hashable, Any]] = {}
        # One lock for each slot, so that loading a clip scorer does not block threads that need the detector.
        self._locks: dict[str, threading.Lock] = {}

    def get_or_load[Model](self, slot: str, version: Hashable, load: Callable[[], Model]) -> Model:
        """Return the model in `slot` if it has this `version`. Otherwise replace it with the result of `load`."""
        with self._locks.setdefault(slot, threading.Lock()):
            if slot not in self._entries or self._entries[slot][0] != version:
                # Free the previous model before the next is allocated.
                self._entries.pop(slot, None)
                self._entries[slot] = (version, load())
            model: Model = self._entries[slot][1]
            return model


def _cache_resource[Resource](open_resource: Callable[[Context], Resource]) -> cached_property[Resource]:
    """Wrap `open_resource` in a locked `cached_property`. With no lock, concurrent threads would each open one."""
    name = open_resource.__name__

    def get_resource(context: Context) -> Resource:
        attributes = vars(context)
        with context._resource_lock:
            if name not in attributes:
                attributes[name] = open_resource(context)
            resource: Resource = attributes[name]
        return resource

    return cached_property(get_resource)


class Context:
    """The settings, stores and caches of a process.

    Each resource opens on first use, so a command that stores nothing creates nothing.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_stopping = False
        self.model_cache = ModelCache()
        self._resource_lock = threading.RLock()
        self._data_dir = settings.data_dir.expanduser().resolve()

    @_cache_resource
    def data_dir(self) -> Path:
        try:
            # Private, because it holds crash records and images of people.
            self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UnavailableError(
                f"Cannot create the data directory {self._data_dir}: {error.strerror}. Set STREETRISK_DATA_DIR."
            ) from error
        return self._data_dir

    @_cache_resource
    def database(self) -> Database:
        import sqlalchemy

        from streetrisk.store.database import Database

        sqlite_url = sqlalchemy.URL.create("sqlite", database=str(self.data_dir / DATABASE_FILE))
        return Database(self.settings.database_url or sqlite_url.render_as_string())

    @_cache_resource
    def files(self) -> FileStore:
        return FileStore(self.settings.files_url or str(self._data_dir / FILES_DIRECTORY))

    @_cache_resource
    def tile_cache(self) -> TileCache:
        from streetrisk.store.tile_cache import open_tile_cache

        return open_tile_cache(self.settings.tile_cache_mb, self.redis)

    @_cache_resource
    def redis(self) -> OptionalRedis | None:
        if self.settings.redis_url is None:
            return None
        from streetrisk.store.redis_client import OptionalRedis

        return OptionalRedis(str(self.settings.redis_url))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "database" in vars(self):
            self.database.close()
        if "redis" in vars(self) and self.redis:
            self.redis.close()
