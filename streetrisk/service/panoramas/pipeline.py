"""A pipeline that scores many images. Fetching and decoding, detection, and storing run concurrently."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TYPE_CHECKING

from streetrisk.service.context import Context
from streetrisk.service.panoramas.schemas import Panorama
from streetrisk.service.panoramas.storage import PreparedPanorama, store_panorama

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector, DetectorOutput

type PreparedItem[Metadata] = tuple[Metadata, PreparedPanorama | Panorama | None]
"""The caller's data about an item, and the image to score, a panorama that is already scored, or None."""


def score_panoramas[Item, Metadata](
    context: Context,
    detector: Detector,
    items: Iterable[Item],
    prepare_item: Callable[[Item], PreparedItem[Metadata]],
    min_thread_count: int = 1,
) -> Generator[tuple[Metadata, Panorama | None]]:
    """Yield each item's metadata and stored panorama, in the order of `items`. Close the generator to stop early.

    `prepare_item` runs in a thread pool. Storing runs in the caller's thread, where a cancelled job's writes fail.
    """
    thread_count = max(min_thread_count, detector.batch_size)
    preparation_pool = ThreadPoolExecutor(thread_count)
    detection_pool = ThreadPoolExecutor(1)
    futures = (preparation_pool.submit(prepare_item, item) for item in items)
    # Prefetching is bounded, because each prepared item holds a decoded image.
    prepared_items = _iter_results(futures, prefetch_count=thread_count + detector.batch_size - 1)

    def detect_next_batch() -> tuple[list[PreparedItem[Metadata]], list[DetectorOutput]]:
        batch = list(islice(prepared_items, detector.batch_size))
        images = [panorama.preprocessed for _, panorama in batch if isinstance(panorama, PreparedPanorama)]
        return batch, detector.detect_batch(images)

    try:
        batch, outputs = detection_pool.submit(detect_next_batch).result()
        while batch:
            next_batch = detection_pool.submit(detect_next_batch)
            for metadata, panorama in batch:
                if isinstance(panorama, PreparedPanorama):
                    yield metadata, store_panorama(context, detector, panorama, outputs.pop(0))
                else:
                    yield metadata, panorama
            batch, outputs = next_batch.result()
    finally:
        for pool in (preparation_pool, detection_pool):
            pool.shutdown(wait=False, cancel_futures=True)


def _iter_results[Result](futures: Iterator[Future[Result]], prefetch_count: int) -> Iterator[Result]:
    """Yield the results of lazily submitted `futures` in order, with `prefetch_count` more in progress."""
    pending = deque(islice(futures, prefetch_count))
    while pending:
        pending.extend(islice(futures, 1))
        yield pending.popleft().result()
