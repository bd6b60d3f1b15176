"""A small synthetic data set in STRIDE's layout: coloured rectangles, and collision counts that depend on them."""

import json

import numpy as np
from PIL import Image, ImageDraw

WIDTH = 1331
HEIGHT = 400
CATEGORIES = [{"id": 1, "name": "Stop sign"}, {"id": 2, "name": "Bus stop"}]
CATEGORY_COLOURS = {1: "red", 2: "blue"}
# For each scene, the x, y, width, height box of each category id.
SCENES = (
    {1: [200, 60, 260, 200]},
    {1: [850, 150, 240, 200], 2: [250, 180, 380, 170]},
)


def write_fold(directory, fold_number, image_count):
    """Write a fold that alternates the two scenes, and return its annotation file. A bus stop adds 40 collisions."""
    coco = {"images": [], "annotations": [], "categories": CATEGORIES}
    for name in ("images", "annotations"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    positions = np.random.default_rng(fold_number).uniform((4.5, -74.2), (4.7, -74.1), (image_count, 2))
    for index, (lat, lon) in enumerate(positions):
        file_name = f"pano_{fold_number}_{index}_{lat:.5f}_{lon:.5f}_2019.jpg"
        scene = SCENES[index % 2]
        # The published files swap latitude and longitude.
        image_values = {"image_id": index, "accidents": 42 if 2 in scene else 2, "latitude": lon, "longitude": lat}
        image = Image.new("RGB", (WIDTH, HEIGHT), "grey")
        coco["images"].append({"id": index, "file_name": file_name, "width": WIDTH, "height": HEIGHT})
        for category_id, (x, y, width, height) in scene.items():
            ImageDraw.Draw(image).rectangle((x, y, x + width, y + height), CATEGORY_COLOURS[category_id])
            coco["annotations"].append(image_values | {"category_id": category_id, "bbox": [x, y, width, height]})
        image.save(directory / "images" / file_name, quality=95)
    path = directory / "annotations" / f"fold{fold_number}_objects_accidents.json"
    path.write_text(json.dumps(coco))
    return path


def write_coco_file(path, *images, encoding="utf-8", **overrides):
    """Write annotations without image files. Each image is its name, and the extra fields of each annotation."""
    coco = {
        "categories": [{"id": 7, "name": "BRT station"}, {"id": 3, "name": "Curb "}],
        "images": [
            {"id": index, "file_name": name, "width": 1000, "height": 1000} for index, (name, _) in enumerate(images)
        ],
        "annotations": [
            {"image_id": index, "category_id": 7, "bbox": [0, 0, 10, 10]} | fields
            for index, (_, annotation_fields) in enumerate(images)
            for fields in annotation_fields
        ],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(coco | overrides), encoding=encoding)
    return path
