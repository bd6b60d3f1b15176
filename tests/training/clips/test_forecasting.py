import pytest
import torch

from streetrisk.inference.clips.card import ClipCard, RoadUserConfig
from streetrisk.inference.clips.forecasting.motion import MOTION_CONFIG
from streetrisk.inference.clips.scorer import ClipScorer
from streetrisk.progress import ignore_progress
from streetrisk.training.clips.datasets import read_clips
from streetrisk.training.clips.forecasting import train_forecaster
from tests.support.videos import BlockDetector, encode_video, make_crossing_frames, write_labelled_clips


@pytest.mark.slow
def test_held_out_curve_matches_serving_the_fold_model(tmp_path):
    crash_video = encode_video(make_crossing_frames(is_crash=True)[8:30])
    normal_video = encode_video(make_crossing_frames(is_crash=False)[8:30])
    rows = [(crash_video, 1.2, 0), (normal_video, "", 0), (crash_video, 1.2, 1), (normal_video, "", 1)]
    clips = read_clips(write_labelled_clips(tmp_path / "data", rows), "")
    detector = BlockDetector()
    trained = train_forecaster(clips, MOTION_CONFIG, detector, tmp_path, 0.05, torch.device("cpu"), ignore_progress)

    scorer = ClipScorer(
        ClipCard("test", "", "", RoadUserConfig(), MOTION_CONFIG), detector, trained.fold_models[0].model
    )
    results = scorer.score_frames(clips[0].iter_frames(MOTION_CONFIG.rate_hz))
    crash_curve, normal_curve, *_ = trained.held_out_curves
    assert [result.score for result in results] == pytest.approx(crash_curve.scores, abs=1e-3)
    assert crash_curve.peak > normal_curve.peak
