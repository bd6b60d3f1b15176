"""The shipped forecaster, on synthetic blocks and on a real clip."""

import io
from functools import cache
from itertools import islice

import pytest

from streetrisk.inference.clips.card import SHIPPED_SCORER_DIRECTORY, ClipCard
from streetrisk.inference.clips.model_files import deserialise_forecaster
from streetrisk.inference.clips.results import summarise_frames
from streetrisk.inference.clips.scorer import ClipScorer
from streetrisk.inference.clips.video.reader import open_video, open_video_path
from tests.support.videos import BlockDetector, encode_video, make_crossing_frames, make_frame

CARD, WEIGHTS = ClipCard.read_directory(SHIPPED_SCORER_DIRECTORY)
LOSSLESS = {"qp": "0", "preset": "ultrafast"}


def score_images(images, detector=None, codec_options=LOSSLESS):
    video = open_video(io.BytesIO(encode_video(images, **codec_options)))
    scorer = ClipScorer(CARD, detector or BlockDetector(), deserialise_forecaster(CARD, WEIGHTS))
    return summarise_frames(scorer.score_video(video, lambda _: None), CARD.threshold, (video.width, video.height))


@cache
def score_crash_prefix(step_count):
    return score_images(make_crossing_frames(is_crash=True, step_count=step_count)).frames


def test_collision_is_detected_and_safe_crossing_is_not():
    # The pair stops at once, because a sliding pair scores so near the threshold that codec noise decides the result.
    crash = score_images(make_crossing_frames(is_crash=True, slide_px=(0, 0)))
    assert crash.accident_time_s == pytest.approx(2, abs=0.3)
    assert crash.first_warning_s <= crash.accident_time_s + 0.5
    assert sorted(road_user.track for road_user in crash.involved) == [1, 2]
    safe_crossing = score_images(make_crossing_frames(is_crash=False))
    assert safe_crossing.accident_time_s is None
    assert safe_crossing.involved == []


def test_camera_pan_is_not_an_accident():
    """The camera starts to pan at the vehicles' speed, so that in the image both stop abruptly side by side."""
    images = []
    for step in range(30):
        pan_px = 14 * min(max(step - 12, 0), 10)
        images.append(make_frame((60 + 14 * step, 150), (70 + 14 * step, 188), pan_px=pan_px))
    assert score_images(images).score < CARD.threshold / 2


def test_scene_cut_is_not_an_accident():
    """After the cut, two vehicles stand where the first two were about to collide."""
    first_scene = make_crossing_frames(is_crash=True, step_count=18)
    second_scene = [make_frame((270, 190), (330, 166), seed=1)] * 15
    result = score_images(first_scene + second_scene, codec_options={})
    assert result.accident_time_s is None
    assert result.cuts_s == [1.8]


@pytest.mark.parametrize("step_count", [17, 23])
def test_scores_are_causal(step_count):
    prefix_curve = score_crash_prefix(step_count)
    assert prefix_curve == score_crash_prefix(36)[:step_count]
    assert len({point["score"] for point in prefix_curve}) > step_count / 2


@pytest.mark.slow
def test_scores_of_a_real_clip_are_causal(detr, real_data):
    with open_video_path(real_data / "clips/short/crash_021.mp4") as video:
        images = [frame.rgb for frame in islice(video.iter_frames(), 11)]
    prefix_curve = score_images(images[:7], detr).frames
    assert prefix_curve == score_images(images, detr).frames[:7]
    assert len({point["score"] for point in prefix_curve}) > 3


def test_detector_runs_once_on_a_static_scene():
    class CountingDetector(BlockDetector):
        call_count = 0

        def detect_road_users(self, rgb):
            self.call_count += 1
            return super().detect_road_users(rgb)

    detector = CountingDetector()
    score_images([make_frame((100, 100))] * 12 + [make_frame((102, 100))] * 4, detector, codec_options={})
    assert detector.call_count == 2
