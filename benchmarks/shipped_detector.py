"""Measure the shipped detector's speed on real panoramas, and how many detections survive a rotation of the camera.

    python benchmarks/shipped_detector.py PANORAMAS

The baseline is DETR ResNet-50 through `transformers`. It decodes the same file, and reads the same band at the
resolution of the shipped detector's narrow windows. It has other classes, so only its time is comparable.
"""

import argparse
import io
import statistics
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.inference.boxes import compute_iou
from streetrisk.inference.image.reader import parse_image
from streetrisk.inference.panorama.card import SHIPPED_DETECTOR_DIRECTORY, DetectorCard
from streetrisk.inference.panorama.detections import compute_wrap_offsets
from streetrisk.inference.panorama.detector import Detector
from streetrisk.inference.panorama.model_files import deserialise_model
from streetrisk.inference.runtime import normalise_images

MIN_SCORE = 0.5
MIN_IOU = 0.5
# A roll of 180° maps every window onto another window. 97° maps none, so it is the harder check.
ROLLS_DEG = (180, 97)
BASELINE_INPUT_SIZE = (3665, 1018)


def measure_median_duration_s(function):
    durations_s = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start)
    return statistics.median(durations_s)


def time_against_baseline(detector, path):
    from transformers import DetrForObjectDetection

    baseline_model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()

    @torch.inference_mode()
    def run_baseline():
        with Image.open(path) as image:
            band_box = (0, image.height * 35 / 180, image.width, image.height * 135 / 180)
            band = image.resize(BASELINE_INPUT_SIZE, Image.Resampling.BILINEAR, band_box)
            baseline_model(normalise_images(pil_to_tensor(band)[None]))

    detector_s = measure_median_duration_s(lambda: detector.detect_objects(parse_image(path.read_bytes())))
    baseline_s = measure_median_duration_s(run_baseline)
    speedup = baseline_s / detector_s
    print(f"{path.name}: {detector_s:.2f} s with decoding; baseline {baseline_s:.2f} s; {speedup:.1f}× its speed")


def count_matches_after_roll(detector, image, detections, roll_deg):
    """Count the `detections` that the rolled image also gives, with the same label and an IoU of `MIN_IOU`."""
    shift_px = round(image.width * roll_deg / 360)
    rolled_file = io.BytesIO()
    Image.fromarray(np.roll(image.decode(1), shift_px, 1)).save(rolled_file, "JPEG", quality=95)
    rolled = detector.detect_objects(replace(image, content=rolled_file.getvalue())).detections
    expected_boxes = detections.boxes_xyxy[:, None] + [shift_px, 0, shift_px, 0]
    rolled_boxes = rolled.boxes_xyxy + compute_wrap_offsets(expected_boxes, rolled.boxes_xyxy[None], image.width)
    is_match = (compute_iou(expected_boxes, rolled_boxes) >= MIN_IOU) & (detections.labels[:, None] == rolled.labels)
    return int(is_match.any(1).sum())


def report_rolls(detector, images):
    detection_total = 0
    match_totals = np.zeros(len(ROLLS_DEG), int)
    for path, image in images.items():
        detections = detector.detect_objects(image).detections
        confident = detections[detections.scores >= MIN_SCORE]
        match_counts = [count_matches_after_roll(detector, image, confident, roll_deg) for roll_deg in ROLLS_DEG]
        print(f"{path.name}: of {len(confident)} confident detections, rolls of {ROLLS_DEG}° keep {match_counts}")
        detection_total += len(confident)
        match_totals += match_counts
    fractions = (match_totals / detection_total).round(3).tolist()
    print(f"All: of {detection_total}, rolls of {ROLLS_DEG}° keep {fractions}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panoramas", type=Path)
    parser.add_argument("--only", choices=["time", "rolls"])
    arguments = parser.parse_args()
    card, weights = DetectorCard.read_directory(SHIPPED_DETECTOR_DIRECTORY)
    detector = Detector(deserialise_model(card, weights), card, torch.device("cpu"))
    images = {path: parse_image(path.read_bytes()) for path in sorted(arguments.panoramas.glob("*.jpg"))}
    panoramas = {path: image for path, image in images.items() if image.wraps_horizontally}
    if arguments.only != "rolls":
        for select_extreme in (min, max):
            time_against_baseline(detector, select_extreme(panoramas, key=lambda path: panoramas[path].width))
    if arguments.only != "time":
        report_rolls(detector, panoramas)


if __name__ == "__main__":
    main()
