import json

import pytest

from streetrisk.inference.panorama.detector import Detector
from tests.support.images import make_gps_tags, make_image_bytes

TRUNCATED_INDEX = 4


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_batched_import_preserves_order_and_skips_an_invalid_file(
    run_cli, settings, scored_positions, monkeypatch, tmp_path
):
    monkeypatch.setattr(Detector, "batch_size", 3)
    paths = [tmp_path / f"{index}.jpg" for index in range(8)]
    for index, path in enumerate(paths):
        content = make_image_bytes((640, 480), gps=make_gps_tags(10 + index, 20), seed=index)
        path.write_bytes(content[:2000] if index == TRUNCATED_INDEX else content)
    _, output, _ = run_cli(settings, "import", "panoramas", *paths, "--json")
    report = json.loads(output)
    expected = [(str(path), 10 + index) for index, path in enumerate(paths) if index != TRUNCATED_INDEX]
    assert [(imported["file"], imported["lat"]) for imported in report["imported"]] == expected
    assert len(scored_positions) == 7
    assert "truncated" in report["skipped"][0]["reason"]
