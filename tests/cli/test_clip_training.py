"""Training, evaluating and serving the CADP paper's models. The metrics check the code, and are not CADP results."""

import json

import pytest

from tests.support.videos import (
    encode_video,
    make_crossing_frames,
    make_frame,
    write_cadp_dataset,
    write_labelled_clips,
)

SMALL_DETECTOR_FLAGS = ("--backbone", "resnet18", "--batch", 1, "--step", 1, "--features", 128)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cadp_directory(real_data, tmp_path_factory):
    frame_numbers_by_split = {"trainval": range(0, 120, 4), "test": range(150, 221, 14)}
    return write_cadp_dataset(tmp_path_factory.mktemp("cadp"), real_data, frame_numbers_by_split)


@pytest.fixture
def run_json(run_cli, embedded_settings):
    def run_command(*arguments):
        exit_code, stdout, stderr = run_cli(embedded_settings, *arguments, "--json")
        assert exit_code == 0, stderr
        return json.loads(stdout)

    return run_command


@pytest.mark.parametrize("variant", ["plain", "cm", "acm", "ssd"])
def test_training_improves_map_on_held_out_frames(run_json, cadp_directory, tmp_path, variant):
    flags = ("--variant", variant, *SMALL_DETECTOR_FLAGS, "--side", 216, "--learning-rate", 2e-3)
    run_json("train", "road-users", cadp_directory, tmp_path / "initial", *flags, "--steps", 1)
    run_json("train", "road-users", cadp_directory, tmp_path / "trained", *flags, "--steps", 80)
    model_flags = ("--model", tmp_path / "initial", "--model", tmp_path / "trained")
    initial_metrics, trained_metrics = run_json("evaluate", "road-users", cadp_directory, *model_flags).values()
    print(f"mAP@0.5 of {variant}: {initial_metrics} after one step, and {trained_metrics} after 80")
    assert initial_metrics["all"] < 0.05
    assert trained_metrics["all"] > 0.2


def test_appearance_forecaster_is_trained_evaluated_and_served(
    run_json, run_cli, embedded_settings, cadp_directory, tmp_path
):
    crash_video = encode_video(make_crossing_frames(is_crash=True)[17:23])
    normal_video = encode_video([make_frame(seed=3)] * 6)
    rows = [(crash_video, 0.4, 0), (normal_video, "", 0), (crash_video, 0.4, 1), (normal_video, "", 1)]
    dataset_directory = write_labelled_clips(tmp_path / "data set", rows)
    detector_directory = tmp_path / "cm"
    model_directory = tmp_path / "custom"

    run_json(
        "train", "road-users", cadp_directory, detector_directory, *SMALL_DETECTOR_FLAGS, "--side", 128, "--steps", 2
    )
    _, _, stderr = run_cli(embedded_settings, "models", "use-clips", detector_directory)
    assert "only a detector" in stderr
    card = run_json(
        "train", "forecaster", dataset_directory, model_directory, "--road-users", detector_directory, "--effort", 0.4
    )
    assert (card["forecaster"]["cues"], card["forecaster"]["hidden"]) == ("appearance", 512)
    (evaluation,) = run_json("evaluate", "forecaster", dataset_directory, "--model", model_directory).values()
    assert evaluation["model"]["ap"] == 1 > evaluation["chance"]["ap"]

    run_json("models", "use-clips", model_directory)
    analysis = run_json("clip", dataset_directory / "0.mp4")
    assert analysis["model"] == f"custom@{card['digest']}"
    assert analysis["frames"][1]["time_s"] == 0.05
    assert analysis["score"] > run_json("clip", dataset_directory / "1.mp4")["score"]
    assert run_json("models", "use-clips")["name"] == "clips-motion"
