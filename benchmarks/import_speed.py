"""Time the import of a directory of real panoramas, against the bare model on the same preprocessed images.

The two alternate, and the model is loaded before either is timed.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from streetrisk.inference.image.reader import parse_image
from streetrisk.progress import ignore_progress
from streetrisk.service.context import Context
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.imports import import_panoramas
from streetrisk.settings import Settings


def read_geotagged_panoramas(directory):
    images = {path: parse_image(path.read_bytes()) for path in sorted(directory.glob("*.jpg"))}
    return {path: image for path, image in images.items() if image.wraps_horizontally and image.metadata.lat_lon}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panoramas", type=Path, help="a directory; its 360° images with GPS tags are used")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    images = read_geotagged_panoramas(arguments.panoramas)
    rate_ratios = []
    preprocessed = []
    for _ in range(arguments.rounds):
        with (
            tempfile.TemporaryDirectory() as directory,
            Context(Settings(data_dir=directory, database_url=None, files_url=None)) as context,
        ):
            detector = load_active_detector(context)
            # Create the schema before timing.
            context.database.get_data_version()
            if not preprocessed:
                preprocessed = [detector.preprocess_image(image) for image in images.values()]
                detector.detect_preprocessed(preprocessed[0])
            model_start = time.perf_counter()
            for offset in range(0, len(preprocessed), detector.batch_size):
                detector.detect_batch(preprocessed[offset : offset + detector.batch_size])
            import_start = time.perf_counter()
            report = import_panoramas(context, list(images), None, "default", ignore_progress)
            import_s = (time.perf_counter() - import_start) / len(images)
            model_s = (import_start - model_start) / len(images)
        assert len(report.imported) == len(images)
        rate_ratios.append(model_s / import_s)
        print(f"{len(images)} panoramas: bare model {model_s:.2f} s each, import {import_s:.2f} s", flush=True)
    print(f"The import runs at {statistics.median(rate_ratios):.0%} of the bare model's rate.")


if __name__ == "__main__":
    main()
