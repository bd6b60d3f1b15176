"""Measure the shipped collision module.

    python benchmarks/shipped_module.py tables VIEWS.csv IMAGES CACHE    the STRIDE paper's tables, out of fold
    python benchmarks/shipped_module.py panoramas PANORAMAS              rates on real panoramas, and their stability

`CACHE` is the `--work` directory of `train scene-pcpm`. `VIEWS.csv` also needs the column `captured`, a year and month.
"""

import argparse
import io
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from PIL import Image, ImageChops
from sklearn.ensemble import HistGradientBoostingRegressor

sys.path.insert(0, str(Path(__file__).parents[1]))

from streetrisk.inference.dino.config import CollisionDesign
from streetrisk.inference.image.reader import parse_image
from streetrisk.inference.panorama.levelling import level_panorama
from streetrisk.inference.panorama.scene_embeddings import embed_scene_views
from streetrisk.progress import ignore_progress
from streetrisk.risk.metrics import compute_rmse, compute_wmae
from streetrisk.service.context import Context
from streetrisk.service.models.collision_modules import load_shipped_module
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.collisions import predict_rate
from streetrisk.service.training.scene_pcpm import compute_cache_name, read_street_photos
from streetrisk.settings import Settings
from streetrisk.training.pcpm.scene_dataset import embed_photos
from streetrisk.training.pcpm.scene_recipe import compute_scores, predict_out_of_fold
from tests.support.images import make_gpano_xmp, make_image_bytes

CONSTANTS = {"mode": statistics.mode, "median": np.median, "mean": np.mean}


def print_tables(detector, module, arguments):
    photos = read_street_photos(arguments.table, arguments.images)
    counts = photos.counts
    test_masks = [photos.folds == fold for fold in np.unique(photos.folds)]
    predicted = np.empty(len(counts))
    for name, summarise_counts in CONSTANTS.items():
        for test_mask in test_masks:
            predicted[test_mask] = summarise_counts(counts[~test_mask])
        print(f"{name}: rmse {compute_rmse(predicted, counts):.3f}, wmae {compute_wmae(predicted, counts):.3f}")
    for test_mask in test_masks:
        trees = HistGradientBoostingRegressor("poisson", learning_rate=0.03, max_depth=3, min_samples_leaf=100)
        predicted[test_mask] = trees.fit(photos.lon_lat[~test_mask], counts[~test_mask]).predict(
            photos.lon_lat[test_mask]
        )
    print("coordinates:", compute_scores(predicted, counts), flush=True)

    cache_directory = arguments.cache / compute_cache_name(detector.card.digest, photos)
    examples, photo_indices = embed_photos(detector.model, photos, cache_directory, ignore_progress)
    years = pd.read_csv(arguments.table)["captured"].str[:4]
    is_main_year = (years == years.mode()[0]).to_numpy()
    for design in arguments.designs:
        config = replace(module.config, design=design)
        predictions = predict_out_of_fold(config, examples, photos.folds[photo_indices], ignore_progress)
        predicted, augmented = np.split(predictions, [len(counts)])
        print(f"{design}:", compute_scores(predicted, counts))
        print(f"  captured in {years.mode()[0]}:", compute_scores(predicted[is_main_year], counts[is_main_year]))
        print("  augmented copies:", compute_scores(augmented, examples.counts[len(counts) :]), flush=True)


def print_panorama_rates(detector, module, arguments):
    def estimate_rate(content):
        pixels = detector.preprocess_image(parse_image(content)).scene_pixels
        queries, visual = embed_scene_views(detector.model, pixels)
        return predict_rate(module, {"scene_queries": queries, "scene_visual": visual})

    for path in sorted(arguments.directory.glob("*.jpg")):
        content = path.read_bytes()
        rate = estimate_rate(content)
        changes = {}
        extent = parse_image(content).extent
        if extent and extent.height_deg == 180:
            panorama = Image.open(io.BytesIO(content))
            half_size = panorama.reduce(2)
            opposite_tilt = parse_image(make_image_bytes(half_size, xmp=make_gpano_xmp(PosePitchDegrees=-15)))
            variants = {
                # Half of the views' spacing, which changes them most.
                "rolled": make_image_bytes(ImageChops.offset(panorama, panorama.width // 16, 0)),
                "tilted": make_image_bytes(
                    level_panorama(half_size, opposite_tilt), xmp=make_gpano_xmp(PosePitchDegrees=15)
                ),
                "halved": make_image_bytes(half_size),
            }
            changes = {name: f"{estimate_rate(variant) / rate - 1:+.0%}" for name, variant in variants.items()}
        print(f"{path.name}: {rate:.3f} a year", changes or "", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    tables = commands.add_parser("tables")
    for name in ("table", "images", "cache"):
        tables.add_argument(name, type=Path)
    tables.add_argument("--designs", nargs="+", default=get_args(CollisionDesign))
    tables.set_defaults(print_results=print_tables)
    panoramas = commands.add_parser("panoramas")
    panoramas.add_argument("directory", type=Path)
    panoramas.set_defaults(print_results=print_panorama_rates)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Context(Settings(data_dir=directory, files_url=None)) as context:
        detector = load_active_detector(context)
        arguments.print_results(detector, load_shipped_module(context, detector).module, arguments)


if __name__ == "__main__":
    main()
