import json
from functools import partial

import pytest
import torch
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.inference import load_stride_checkpoint
from streetrisk.inference.card import CARD_FILE
from streetrisk.inference.dino.config import BOGOTA_2015_2021, STRIDE_LABELS
from streetrisk.inference.image.reader import parse_image
from streetrisk.inference.panorama import detector, views
from streetrisk.inference.runtime import normalise_images
from tests.support.images import LYON, make_gpano_xmp, make_image_bytes

# A tenth of the real size in each direction, which makes the full model fast.
STRIP_ROWS = 180

pytestmark = pytest.mark.slow


@pytest.fixture
def run_with_stride(run_cli, embedded_settings, stride_checkpoint, monkeypatch):
    """A function that runs a command on a store whose active detector is an imported STRIDE checkpoint."""
    monkeypatch.setattr(detector, "build_strip_views", lambda image, _: views.build_strip_views(image, STRIP_ROWS))
    exit_code, _, _ = run_cli(embedded_settings, "models", "import", stride_checkpoint)
    assert exit_code == 0
    return partial(run_cli, embedded_settings)


def test_checkpoint_collision_module_applies_only_in_its_region(run_with_stride, stride_checkpoint, tmp_path):
    image_path = tmp_path / "image.jpg"
    image_path.write_bytes(make_image_bytes((1024, 512), xmp=make_gpano_xmp(ProjectionType="equirectangular")))
    image = parse_image(image_path.read_bytes())
    model = load_stride_checkpoint(stride_checkpoint)
    strip_view = views.build_strip_views(image, STRIP_ROWS)[0]
    strip = normalise_images(pil_to_tensor(strip_view.extract_pixels(image.decode(1), image))[None])

    def run_detect(lat, lon):
        return json.loads(run_with_stride("detect", image_path, "--lat", lat, "--lon", lon, "--json")[1])

    def predict_rate(lon, lat):
        rate_per_year = model(strip, torch.tensor([[lon, lat]])).collisions.item() / BOGOTA_2015_2021.years
        # Rounding can reorder the queries, which changes the rate by up to 0.1%. The position changes it by 4%.
        return pytest.approx(rate_per_year, rel=5e-3)

    expected_bogota_rate = predict_rate(-74.05, 4.75)
    analysis = run_detect(4.75, -74.05)
    assert tuple(analysis["counts"]) == STRIDE_LABELS
    inside = analysis["collisions"]
    assert (inside["method"], inside["calibrated"]) == ("pcpm", True)
    assert inside["expected_per_year"] == expected_bogota_rate
    assert inside["interval"][0] < inside["expected_per_year"] < inside["interval"][1]

    expected_centre_rate = predict_rate(*BOGOTA_2015_2021.region.centre_lon_lat)
    outside = run_detect(*LYON)["collisions"]
    assert (outside["method"], outside["calibrated"]) == ("inventory", False)
    assert outside["pcpm_per_year"] == expected_centre_rate
    assert outside["pcpm_per_year"] != expected_bogota_rate
    assert outside["expected_per_year"] != expected_centre_rate


def test_models_are_listed_and_activated(run_with_stride):
    def get_active_flags():
        return {model["name"]: model["active"] for model in json.loads(run_with_stride("models", "list", "--json")[1])}

    assert get_active_flags() == {"street-compact": False, "stride": True}
    assert run_with_stride("models", "use", "street-compact")[0] == 0
    assert get_active_flags() == {"street-compact": True, "stride": False}
    exit_code, _, error_output = run_with_stride("models", "use", "../stride")
    assert exit_code == 1
    assert "Available models: street-compact, stride" in error_output


def test_corrupt_weights_are_rejected(run_with_stride, embedded_settings, tmp_path):
    model_directory = embedded_settings.data_dir / "files/models/stride"
    digest = json.loads((model_directory / CARD_FILE).read_bytes())["digest"]
    with (model_directory / digest).open("r+b") as weights_file:
        weights_file.seek(10**7)
        weights_file.write(bytes(100))
    image_path = tmp_path / "image.jpg"
    image_path.write_bytes(make_image_bytes())
    exit_code, output, error_output = run_with_stride("detect", image_path)
    assert (exit_code, output) == (1, "")
    assert "match its card" in error_output
