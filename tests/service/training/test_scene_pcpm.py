import json

import numpy as np
import pytest

from streetrisk.inference.panorama.card import CollisionModuleCard
from streetrisk.inference.panorama.scene_embeddings import SCENE_VISUAL_CHANNELS
from streetrisk.service.models.collision_modules import load_shipped_module
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.collisions import predict_rate
from tests.support import synthetic_city, synthetic_panoramas
from tests.support.images import make_image_bytes

HEADER = "path,lat,lon,pedestrian_crashes,fold\n"
OPTIONS = ("--years", 5, "--credit", "Synthetic", "--terms", "CC0", "--json")


@pytest.mark.slow
@pytest.mark.usefixtures("dinov2")
def test_command_writes_a_module_with_its_scores_and_resumes_from_the_cache(run_cli, embedded_settings, tmp_path):
    for index in range(6):
        (tmp_path / f"{index}.jpg").write_bytes(make_image_bytes((600, 300), seed=index))
    table_path = tmp_path / "views.csv"
    table_path.write_text(HEADER + "".join(f"{index}.jpg,1.{index},2,{index % 3},{index % 2}\n" for index in range(6)))
    command = ("train", "scene-pcpm", table_path, tmp_path, tmp_path / "module", *OPTIONS)
    exit_code, output, _ = run_cli(embedded_settings, *command)
    assert exit_code == 0
    card, weights = CollisionModuleCard.read_directory(tmp_path / "module")
    card.verify_weights(weights)
    assert card.config.region.contains(1.3, 2)
    assert card.measured == json.loads(output)["measured"]
    (tmp_path / "0.jpg").unlink()
    assert json.loads(run_cli(embedded_settings, *command)[1])["digest"] == card.digest


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ("path,lat,lon\na.jpg,1,2\n", "needs the columns"),
        (HEADER + "a.jpg,1,2,1,0\nb.jpg,1,2,-1,1\n", "Row 3"),
        (HEADER + "a.jpg,1,2,1,0\nb.jpg,1,2,0,1\n", "two folds"),
    ],
)
def test_invalid_table_is_rejected(run_cli, embedded_settings, tmp_path, table, expected_message):
    (tmp_path / "views.csv").write_text(table)
    command = ("train", "scene-pcpm", tmp_path / "views.csv", tmp_path, tmp_path / "module", *OPTIONS)
    exit_code, _, error_output = run_cli(embedded_settings, *command)
    assert exit_code == 1
    assert expected_message in error_output


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_area_module_starts_from_the_shipped_one_and_takes_photos(post_job, client, context):
    """The synthetic embeddings vary along the direction that the shipped module responds to."""
    module = load_shipped_module(context, load_active_detector(context)).module
    weight = module.visual.weight.numpy()
    centre = np.linalg.lstsq(weight, -module.visual.bias.numpy())[0]

    def make_scene_embeddings(visual, view_count=1):
        return {"scene_queries": np.zeros((view_count, 16, 128)), "scene_visual": np.tile(visual, (view_count, 1))}

    main_direction = np.linalg.svd(weight, full_matrices=False).Vh[0]
    candidates = centre + np.linspace(-30, 30, 241)[:, None] * main_direction
    log_rates = np.log([predict_rate(module, make_scene_embeddings(visual)) for visual in candidates])

    def make_embeddings(kiosk_count, rng):
        visual = candidates[np.abs(log_rates - np.median(log_rates) - 0.5 * (kiosk_count - 1.5)).argmin()]
        visual = visual + rng.normal(0, 0.1, SCENE_VISUAL_CHANNELS)
        embeddings = make_scene_embeddings(visual, rng.choice([1, 3]))
        return {name: values.astype(np.float16) for name, values in embeddings.items()}

    streets = synthetic_city.make_grid(synthetic_panoramas.GRID_SIZE).to_json(drop_id=True)
    assert post_job("/v1/areas/town/streets", streets).is_success
    assert post_job("/v1/areas/town/crashes", synthetic_panoramas.make_crash_table().to_csv(index=False)).is_success
    synthetic_panoramas.store_panoramas(context, make_embeddings=make_embeddings, coverage_deg=None)
    report = post_job("/v1/areas/town/pcpm").json()
    assert report["activated"]
    assert report["held_out"]["pcpm"]["d2"] > report["held_out"]["shipped"]["d2"] - 0.03 > 0.3

    estimates = [panorama["collisions"] for panorama in client.get("/v1/panoramas?limit=1000").json()["panoramas"]]
    assert {(estimate["model"], estimate["calibrated"]) for estimate in estimates} == {(report["model"], True)}
    total = sum(estimate["expected_per_year"] for estimate in estimates)
    assert total == pytest.approx(synthetic_panoramas.TRUE_RATES_PER_YEAR.sum(), rel=0.2)
