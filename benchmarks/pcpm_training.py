"""Train a collision module on real photos with synthetic crashes, and time training on 10,000 cached panoramas.

The shipped detector runs on each photo of a COCO set of road signs. Each photo is stored as the panorama of one
intersection of a synthetic town. The intersection's crashes are drawn from the photo's *labelled* objects and a trend
from west to east. The timing run repeats the same embeddings, so only its duration is meaningful.

STORE caches the embeddings and the towns, so that a second run only trains.
"""

import argparse
import json
import os
import pickle
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from streetrisk.inference.image.metadata import ImageMetadata
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.sphere import EquirectangularExtent
from streetrisk.inference.panorama.detector import PreprocessedImage
from streetrisk.service.context import Context
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.storage import PanoramaUpload, PreparedPanorama, store_panorama
from streetrisk.settings import Settings

LOG_RATIOS = {"trafficlight": 1.2, "crosswalk": 0.9, "stop": -0.7}
BASE_RATE_PER_YEAR = 0.3
YEARS = range(2020, 2025)
BLOCK_DEG = 0.0015
QUERIES_PER_PANORAMA = 300
# Each town's area name, intersections per side, and western longitude.
TOWNS = (("photos", 29, 10), ("large", 100, 20))


def detect_in_photos(context, photos_directory):
    """Return each photo's detector output, and the log rate ratio of its labelled objects."""
    coco = json.loads((photos_directory / "annotations.json").read_text())
    detector = load_active_detector(context)
    cache_path = context.data_dir / f"{detector.card.digest}.pickle"
    outputs = pickle.loads(cache_path.read_bytes()) if cache_path.exists() else []
    for entry in coco["images"][len(outputs) :]:
        image = SourceImage((photos_directory / entry["file_name"]).read_bytes(), entry["width"], entry["height"])
        outputs.append(detector.detect_objects(image))
        if len(outputs) % 100 == 0 or len(outputs) == len(coco["images"]):
            cache_path.write_bytes(pickle.dumps(outputs))
    category_log_ratios = {category["id"]: LOG_RATIOS.get(category["name"], 0) for category in coco["categories"]}
    image_log_ratios = {entry["id"]: 0.0 for entry in coco["images"]}
    for image_id, category_id in sorted({(box["image_id"], box["category_id"]) for box in coco["annotations"]}):
        image_log_ratios[image_id] += category_log_ratios[category_id]
    return outputs, np.array(list(image_log_ratios.values()))


def store_synthetic_panorama(context, panorama_id, area, lon_lat, output):
    lon, lat = lon_lat
    image = SourceImage(b"", 1024, 512, EquirectangularExtent(-180, 360, 90, -90), ImageMetadata(lat_lon=(lat, lon)))
    prepared = PreparedPanorama(panorama_id, PreprocessedImage(image, [], None, None), PanoramaUpload(area=area), None)
    queries = np.resize(output.queries, (QUERIES_PER_PANORAMA, output.queries.shape[1]))
    store_panorama(context, load_active_detector(context), prepared, replace(output, queries=queries))


def build_town(context, area, side, west, outputs, log_ratios):
    """Store `area`, and `AREA-shuffled`, which has the same streets and panoramas with permuted crash counts."""
    random = np.random.default_rng(0)
    streets_path = context.data_dir / "streets.gpkg"
    crashes_path = context.data_dir / "crashes.csv"
    grid = np.mgrid[-1 : side + 1, -1 : side + 1].transpose(1, 2, 0) * BLOCK_DEG + (west, 1)
    streets = shapely.linestrings(np.concatenate([grid[1:-1], grid.transpose(1, 0, 2)[1:-1]]))
    gpd.GeoDataFrame(geometry=streets, crs=4326).to_file(streets_path)
    intersections = grid[1:-1, 1:-1].reshape(-1, 2)
    photo_indexes = np.resize(random.permutation(len(outputs)), side**2)
    for index, lon_lat in enumerate(intersections.tolist()):
        store_synthetic_panorama(context, f"{index:08x}{side:x}", area, lon_lat, outputs[photo_indexes[index]])
    trend = 0.6 * ((intersections[:, 0] - west) / (side * BLOCK_DEG) - 0.5)
    rates = BASE_RATE_PER_YEAR * np.exp(log_ratios[photo_indexes] + trend) * random.gamma(5, 1 / 5, side**2)
    counts = random.poisson(len(YEARS) * rates)
    for name, crash_counts in ((area, counts), (f"{area}-shuffled", random.permutation(counts))):
        crashes = pd.DataFrame(np.repeat(intersections, crash_counts, axis=0), columns=["lon", "lat"])
        crashes.assign(year=random.choice(YEARS, len(crashes)), mode="pedestrian").to_csv(crashes_path)
        run_command(context.data_dir, "import", "streets", streets_path, "--area", name)
        run_command(context.data_dir, "import", "crashes", crashes_path, "--area", name)


def run_command(data_directory, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STREETRISK_")}
    environment["STREETRISK_DATA_DIR"] = str(data_directory)
    command = [sys.executable, "-m", "streetrisk", *arguments, "--json"]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def train_module(data_directory, area, *options):
    start = time.perf_counter()
    report = run_command(data_directory, "train", "pcpm", "--area", area, *options)
    print(f"\n{area}, {report['loss']}: {report['panoramas']:,} panoramas in {time.perf_counter() - start:.0f} s")
    print(pd.DataFrame(report["held_out"]).T.assign(beaten=pd.Series(report["beats"])).to_string())
    print(f"activated: {report['activated']}; rescored: {report['rescored']:,}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help=f"a directory whose annotations.json labels {', '.join(LOG_RATIOS)}")
    parser.add_argument("store", type=Path, help="the data directory to use")
    parser.add_argument("--parts", nargs="*", default=["accuracy", "speed"], help="with no value, only fill the store")
    arguments = parser.parse_args()
    data_directory = arguments.store
    with Context(Settings(data_dir=data_directory, database_url=None, files_url=None)) as context:
        existing_areas = {area["name"] for area in run_command(context.data_dir, "areas", "list")}
        for area, side, west in TOWNS:
            if f"{area}-shuffled" not in existing_areas:
                build_town(context, area, side, west, *detect_in_photos(context, arguments.photos))
    if "accuracy" in arguments.parts:
        train_module(data_directory, "photos")
        train_module(data_directory, "photos", "--loss", "squared_error")
        train_module(data_directory, "photos-shuffled")
        for area in ("photos", "photos-shuffled"):
            print(f"\nImagery in the fit of {area}: {run_command(data_directory, 'fit', '--area', area)['imagery']}")
    if "speed" in arguments.parts:
        train_module(data_directory, "large")


if __name__ == "__main__":
    main()
