import numpy as np
import pytest

from streetrisk.inference.clips.conflicts import ConflictDetector, compute_times_to_collision
from tests.support.videos import FRAME_SIZE, make_frame, track_blocks


def test_times_to_collision_match_a_worked_example():
    boxes = np.array([[0, 0, 10, 10], [30, 0, 40, 10], [30, 50, 40, 60], [5, 5, 15, 15]], np.float32)
    velocities = np.array([[15, 0], [5, 0], [0, 0], [0, 0]], np.float32)
    assert compute_times_to_collision(boxes, velocities)[0].tolist() == [0, 2, np.inf, 0]


@pytest.mark.parametrize(
    ("lane_y", "speeds_px_per_step", "expected_count"),
    [
        pytest.param(200, [24] * 12 + [16, 8] + [0] * 8, 1, id="brakes in time"),
        pytest.param(260, [24] * 20, 0, id="passes in the next lane"),
        pytest.param(200, [24] * 16 + [0] * 6, 0, id="collides"),
        pytest.param(200, [4] * 20, 0, id="approaches slowly"),
    ],
)
def test_only_a_near_miss_is_a_conflict(lane_y, speeds_px_per_step, expected_count):
    images = [make_frame((x, lane_y), (440, 200)) for x in np.cumsum(speeds_px_per_step)]
    detector = ConflictDetector(FRAME_SIZE)
    for step, snapshot in enumerate(track_blocks(images)):
        detector.add_snapshot(step / 10, snapshot)
    conflicts = detector.collect_conflicts()
    assert len(conflicts) == expected_count
    for conflict in conflicts:
        assert [road_user.track for road_user in conflict.road_users] == [1, 2]
        assert conflict.time_to_collision_s == pytest.approx(0.35, abs=0.1)
