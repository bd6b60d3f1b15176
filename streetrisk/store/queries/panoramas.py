"""Queries on panoramas, their embeddings, and the cells that aggregate their crash rates."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import safetensors.numpy
import sqlalchemy as sa
from numpy.typing import NDArray

from streetrisk.geo.bounds import Bounds
from streetrisk.store.queries import cell_blocks as cell_block_queries
from streetrisk.store.queries import spatial
from streetrisk.store.schema import imagery_cells, panorama_embeddings, panoramas

_EMBEDDINGS_PER_READ = 100


class Embeddings(TypedDict):
    """The detector's outputs that a collision module reads. The keys are stored tensor names."""

    queries: NDArray[Any]
    """float16 `[query_count, width]`."""
    visual: NDArray[Any]
    """float32 `[visual_channels]`."""
    scene_queries: NotRequired[NDArray[Any]]
    """float16 `[view_count, query_count, width]`. Only compact detectors give scene embeddings."""
    scene_visual: NotRequired[NDArray[Any]]
    """float16 `[view_count, channels]`."""


class RateColumns(TypedDict):
    """The columns of `panoramas` that hold its crash estimate."""

    expected_per_year: float
    low: float
    high: float
    method: str
    calibrated: bool
    count_model: str
    pcpm_per_year: float | None


class PanoramaRate(NamedTuple):
    """A panorama's contribution to its cell."""

    lat: float
    lon: float
    expected_per_year: float
    low: float
    high: float
    calibrated: bool
    model: str


class PanoramaLocation(NamedTuple):
    """A panorama's position, and the version of the detector that scored it."""

    h3: int
    id: str
    lon: float
    lat: float
    model: str


class PanoramaInventory(NamedTuple):
    """A panorama's position, field of view and object counts by class."""

    id: str
    h3: int
    lon: float
    lat: float
    coverage_deg: float | None
    counts: dict[str, int]


def find_panorama(connection: sa.Connection, panorama_id: str) -> sa.RowMapping | None:
    return connection.execute(panoramas.select().where(panoramas.c.id == panorama_id)).mappings().first()


def list_newest_in_cell(connection: sa.Connection, cell: int, limit: int) -> Sequence[sa.RowMapping]:
    query = panoramas.select().where(panoramas.c.h3 == cell).order_by(panoramas.c.created_at.desc(), panoramas.c.id)
    return connection.execute(query.limit(limit)).mappings().all()


def fetch_page(connection: sa.Connection, after_id: str, limit: int) -> Sequence[sa.RowMapping]:
    query = panoramas.select().where(panoramas.c.id > after_id).order_by(panoramas.c.id)
    return connection.execute(query.limit(limit)).mappings().all()


def list_ids(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(panoramas.c.id).order_by(panoramas.c.h3, panoramas.c.id)).all()


def list_rates_in_cell(connection: sa.Connection, cell: int) -> list[PanoramaRate]:
    query = sa.select(*panoramas.c[PanoramaRate._fields]).where(panoramas.c.h3 == cell)
    return [PanoramaRate(*row) for row in connection.execute(query)]


def list_panoramas_in_bounds(
    connection: sa.Connection, bounds: Bounds, model: str | None = None, *, min_coverage_deg: float = 0
) -> list[PanoramaLocation]:
    """Return the panoramas in `bounds`, optionally only those that detector version `model` scored.

    They are sorted by cell and id, so neighbours are adjacent and both databases give the same order.
    """
    query = sa.select(*panoramas.c[PanoramaLocation._fields]).where(
        spatial.build_point_filter(panoramas, bounds), sa.func.coalesce(panoramas.c.coverage_deg, 0) >= min_coverage_deg
    )
    if model:
        query = query.where(panoramas.c.model == model)
    return sorted(PanoramaLocation(*row) for row in connection.execute(query))


def list_ids_by_count_model(connection: sa.Connection, count_model_name: str, model: str) -> Sequence[str]:
    """Return the panoramas of detector version `model` whose rate comes from any version of `count_model_name`."""
    has_count_model = panoramas.c.count_model.startswith(f"{count_model_name}@", autoescape=True)
    return connection.scalars(sa.select(panoramas.c.id).where(has_count_model, panoramas.c.model == model)).all()


def iter_embeddings(
    connection: sa.Connection, panorama_ids: Sequence[str], model: str
) -> Iterator[tuple[int, PanoramaInventory, Embeddings]]:
    """Yield `(index in panorama_ids, panorama, embeddings)`.

    Skip a panorama that was deleted, or that detector version `model` did not score.
    """
    query = sa.select(panorama_embeddings.c.tensors, *panoramas.c[PanoramaInventory._fields]).where(
        panorama_embeddings.c.panorama_id == panoramas.c.id, panoramas.c.model == model
    )
    for start in range(0, len(panorama_ids), _EMBEDDINGS_PER_READ):
        batch_ids = panorama_ids[start : start + _EMBEDDINGS_PER_READ]
        rows_by_id = {row.id: row for row in connection.execute(query.where(panoramas.c.id.in_(batch_ids)))}
        for index, panorama_id in enumerate(batch_ids, start):
            if row := rows_by_id.get(panorama_id):
                serialised_tensors, *columns = row
                embeddings = cast(Embeddings, safetensors.numpy.load(serialised_tensors))
                yield index, PanoramaInventory(*columns), embeddings


def update_rates(connection: sa.Connection, rates_by_id: Mapping[str, RateColumns], model: str) -> None:
    """Update the crash estimates of those panoramas that still belong to detector version `model`."""
    if rates_by_id:
        query = panoramas.update().where(panoramas.c.id == sa.bindparam("panorama_id"), panoramas.c.model == model)
        rows = [{"panorama_id": panorama_id, **columns} for panorama_id, columns in rates_by_id.items()]
        connection.execute(query, rows)


def replace_panorama(connection: sa.Connection, row: Mapping[str, Any], serialised_embeddings: bytes) -> None:
    delete_panorama(connection, row["id"])
    connection.execute(panoramas.insert(), row)
    connection.execute(panorama_embeddings.insert(), {"panorama_id": row["id"], "tensors": serialised_embeddings})


def serialise_embeddings(embeddings: Embeddings) -> bytes:
    return safetensors.numpy.save(cast(dict[str, NDArray[Any]], embeddings))


def delete_panorama(connection: sa.Connection, panorama_id: str) -> None:
    connection.execute(panoramas.delete().where(panoramas.c.id == panorama_id))


def replace_cell(connection: sa.Connection, cell: int, values: Mapping[str, Any] | None) -> None:
    """Replace the cell's row of `imagery_cells` with `values`, or delete it if `values` is None."""
    connection.execute(imagery_cells.delete().where(imagery_cells.c.h3 == cell))
    if values:
        connection.execute(imagery_cells.insert(), {"h3": cell, **values})
        cell_block_queries.insert_imagery_blocks(connection, cell)
