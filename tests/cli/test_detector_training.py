import json
from xml.etree import ElementTree

import pytest

from streetrisk.errors import UnavailableError
from streetrisk.inference.card import WEIGHTS_FILE
from streetrisk.inference.hub import load_pretrained_weights
from streetrisk.training.detector import evaluation
from streetrisk.training.detector.datasets import read_label_sets
from streetrisk.training.stride.dataset import get_fold_path, read_fold
from streetrisk.training.stride.recipe import IMAGENET_RESNET_REPOSITORY
from tests.conftest import skip_or_fail
from tests.support.stride_data import SCENES, write_coco_file, write_fold

SMALL_STRIDE_SETTINGS = {
    "width": 64,
    "feedforward": 128,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "queries": 10,
    "strip_rows": 64,
    "batch": 2,
    "learning-rate": 1e-3,
    "backbone_rate": 0,
    "decay_after": 24,
    "augment": "no",
    "checkpointing": "no",
    "mixed_precision": "no",
}


@pytest.fixture
def run_json(run_cli, embedded_settings):
    """Run a command that must succeed, and return its parsed `--json` output."""

    def run_command(*arguments):
        exit_code, output, message = run_cli(embedded_settings, *arguments, "--json")
        assert exit_code == 0, message
        return json.loads(output)

    return run_command


@pytest.fixture
def imagenet_resnet():
    try:
        load_pretrained_weights(IMAGENET_RESNET_REPOSITORY)
    except UnavailableError as error:
        skip_or_fail(str(error))


def write_small_label_set(source_directory, dataset_directory):
    """Copy a label set into `dataset_directory`, with one image of each split."""
    target_directory = dataset_directory / source_directory.name
    target_directory.mkdir(parents=True)
    (target_directory / "images").symlink_to(source_directory / "images")
    coco = json.loads((source_directory / "annotations.json").read_bytes())
    split_by_path = {image.path: image.split for image in read_label_sets(source_directory.parent)}
    record_by_split = {split_by_path[source_directory / record["file_name"]]: record for record in coco["images"]}
    (target_directory / "annotations.json").write_text(json.dumps(coco | {"images": list(record_by_split.values())}))


def test_controls_match_analytic_values_and_count_each_image_once(run_json, tmp_path):
    for fold_number, counts in ((1, (0, 0, 1, 3, 11)), (2, (0, 4))):
        images = [("a.jpg", [{"accidents": count}] * (1 + count)) for count in counts]
        write_coco_file(get_fold_path(tmp_path, fold_number), *images, ("b.jpg", []))
    assert run_json("evaluate", "controls", tmp_path) == {
        "mode": pytest.approx({"rmse": 8**0.5, "wmae": 20 / 6}),
        "median": pytest.approx({"rmse": 5**0.5, "wmae": 16 / 6}),
        "mean": pytest.approx({"rmse": 5**0.5, "wmae": 8 / 6}),
    }


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("steps=5", "no setting 'steps'"),
        ("batch=0", "batch=0: it must be greater than 0"),
        ("width=wide", "width=wide: "),
    ],
)
def test_invalid_setting_is_named_in_the_error(run_cli, embedded_settings, tmp_path, setting, expected_message):
    exit_code, _, message = run_cli(
        embedded_settings, "train", "detector", tmp_path, tmp_path / "out", "--set", setting
    )
    assert exit_code == 1
    assert expected_message in message


def test_coco_file_without_validation_names_the_missing_flag(run_cli, embedded_settings, tmp_path):
    path = write_coco_file(tmp_path / "a.json", ("a.jpg", [{}]))
    exit_code, _, message = run_cli(embedded_settings, "train", "detector", path, tmp_path / "out")
    assert exit_code == 1
    assert "--validation" in message


@pytest.mark.slow
@pytest.mark.usefixtures("dinov2", "detr")
def test_compact_preset_trains_imports_and_evaluates(
    run_cli, run_json, embedded_settings, real_data, tmp_path, monkeypatch
):
    dataset_directory = tmp_path / "labels"
    model_directory = tmp_path / "custom"
    write_small_label_set(real_data / "street_labels" / "crosswalks_italy", dataset_directory)
    command = ("train", "detector", dataset_directory, model_directory, "--set", "windows=2", "--steps", 2)

    exit_code, _, message = run_cli(embedded_settings, *command)
    assert exit_code == 1
    assert "No class reached" in message
    assert not (model_directory / WEIGHTS_FILE).exists()

    monkeypatch.setattr(evaluation, "MIN_REPORTED_AP50", 0)
    assert run_cli(embedded_settings, *command)[0] == 0
    model = run_json("models", "import", model_directory)
    assert (model["name"], model["active"], model["classes"]) == ("custom", True, ["crosswalk"])
    assert run_json("evaluate", "detector", dataset_directory) == model["measured"]["test"]


@pytest.mark.slow
@pytest.mark.usefixtures("imagenet_resnet")
def test_paper_preset_trains_resumes_evaluates_imports_and_serves(run_cli, run_json, embedded_settings, tmp_path):
    """All folds contain the same two scenes, so this tests the code and not the model's accuracy."""
    dataset_directory = tmp_path / "data set"
    model_directory = tmp_path / "fold1"
    complete_model_directory = tmp_path / "complete"
    fold_paths = [write_fold(dataset_directory, fold_number, image_count=8) for fold_number in (1, 2, 3)]
    settings = [f"--set={name}={value}" for name, value in SMALL_STRIDE_SETTINGS.items()]
    train_command = ("train", "detector", dataset_directory, model_directory, *settings)

    exit_code, _, message = run_cli(embedded_settings, *train_command, "--epochs", 1)
    assert exit_code == 1
    assert "No class reached" in message
    (log_path,) = model_directory.glob("run-*/losses.jsonl")
    first_epoch_log = log_path.read_text()
    card = run_json(*train_command, "--epochs", 30)
    assert log_path.read_text().startswith(first_epoch_log)
    assert len(log_path.read_text().splitlines()) == 120
    assert len(ElementTree.parse(log_path.with_suffix(".svg")).findall("{*}polyline")) == 3
    assert card["measured"]["validation"]["ap50"] > 0.95

    # The fold in the card overrides a wrong --fold.
    evaluate_command = ("evaluate", "stride", dataset_directory, model_directory)
    tables = run_json(*evaluate_command, "--test", fold_paths[2], "--out", complete_model_directory, "--fold", 2)
    assert tables["table_1"]["all"]["ap"]["mean"] == card["measured"]["validation"]["ap"]
    assert tables["table_2"]["mean"]["rmse"]["mean"] == 20
    assert tables["table_3"]["detected"]["rmse"]["mean"] < 10 < tables["table_3"]["coordinates"]["rmse"]["mean"]
    assert list(tables["table_4"]) == ["backbone", "linear", "attention", "attention_visual"]
    assert max(row["rmse"]["mean"] for row in tables["table_5"].values()) < 20
    _, two_model_output, _ = run_cli(embedded_settings, *evaluate_command, model_directory, "--table", 2)
    assert "20.00 ±0.00" in two_model_output

    assert run_json("models", "import", complete_model_directory)["has_collision_module"]
    sample = read_fold(fold_paths[0]).samples[1]
    lon, lat = sample.lon_lat
    result = run_json("detect", sample.path, "--lat", lat, "--lon", lon)
    assert result["counts"] == {"stop_sign": 1, "bus_stop": 1}
    assert result["collisions"]["method"] == "pcpm"
    x, y, width, height = SCENES[1][2]
    boxes_by_label = {detection["label"]: detection["box"] for detection in result["detections"]}
    assert boxes_by_label["bus_stop"] == pytest.approx([x, y, x + width, y + height], abs=40)

    locations_path = tmp_path / "locations.csv"
    locations_path.write_text(f"file,lon,lat\n{sample.path.name},{lon},{lat}\n")
    assert run_json("import", "panoramas", sample.path, "--locations", locations_path)
    estimate = run_json("risk", "--lat", lat, "--lon", lon)
    assert estimate["expected_per_year"] == pytest.approx(result["collisions"]["expected_per_year"], rel=1e-3)
