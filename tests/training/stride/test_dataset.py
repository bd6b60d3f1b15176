import math

import numpy as np
import pytest
from PIL import Image

from streetrisk.errors import InvalidInputError
from streetrisk.training.stride.dataset import read_fold
from streetrisk.training.stride.strips import read_strip
from tests.support.stride_data import write_coco_file, write_fold


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_positions_and_counts_are_parsed(tmp_path, encoding):
    swapped_position = {"latitude": -74.1, "longitude": 4.6}
    path = write_coco_file(
        tmp_path / "a.json",
        ("id_with_1.5_parts_4.7_-74.05_2019.jpg", [swapped_position | {"accidents": 3}] * 2),
        ("b.jpg", [swapped_position | {"accidents": "0"}]),
        ("c.jpg", [{"latitude": 48.5, "longitude": 7.7, "accidents": math.nan}]),
        ("d.jpg", []),
        encoding=encoding,
    )
    fold = read_fold(path)
    assert fold.labels == ("curb", "brt_station")
    assert [sample.lon_lat for sample in fold.samples] == [(-74.05, 4.7), (-74.1, 4.6), (7.7, 48.5), None]
    assert [sample.collisions for sample in fold.samples] == [3, 0, None, None]


@pytest.mark.parametrize(
    ("annotation_fields", "overrides", "message"),
    [
        ([{"accidents": 1}, {"accidents": 2}], {}, "disagree on `accidents`"),
        ([{"category_id": 9}], {}, "category 9 is used but not listed"),
        ([{"image_id": 9}], {}, "image 9 has annotations"),
        ([{"bbox": [0, 0, None, 1]}], {}, "not finite"),
        ([], {"images": [{"id": 1}]}, "'file_name' is missing"),
        ([], {"images": []}, "must list images"),
    ],
)
def test_invalid_annotation_file_is_rejected_with_the_cause(tmp_path, annotation_fields, overrides, message):
    with pytest.raises(InvalidInputError, match=message):
        read_fold(write_coco_file(tmp_path / "a.json", ("a.jpg", annotation_fields), **overrides))


@pytest.mark.parametrize("is_full_sphere", [False, True])
def test_augmentation_keeps_boxes_aligned_with_their_objects(tmp_path, is_full_sphere):
    sample = read_fold(write_fold(tmp_path, fold_number=1, image_count=1)).samples[0]
    if is_full_sphere:
        panorama = Image.new("RGB", (1331, 666), "grey")
        with Image.open(sample.path) as strip_image:
            panorama.paste(strip_image, (0, 100))
        panorama.save(sample.path, quality=95)
    heights = set()
    object_sides = set()
    for seed in range(40):
        strip = read_strip(sample, 180, np.random.default_rng(seed))
        # The object is red, and the background grey.
        rows, columns = np.nonzero(np.asarray(strip.image)[..., 1] < 64)
        if len(rows):
            expected_box = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            assert strip.boxes_xyxy[0] * (strip.image.size * 2) == pytest.approx(expected_box, abs=1.6)
            object_sides.add("right" if columns.mean() > strip.image.width / 2 else "left")
        heights.add(strip.image.height)
    assert 160 <= min(heights) < 170
    assert max(heights) == 180
    assert object_sides == {"left", "right"}
