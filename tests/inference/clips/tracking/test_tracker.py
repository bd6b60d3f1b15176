import numpy as np
import pytest

from tests.support.videos import make_frame, track_blocks


@pytest.mark.parametrize("pan_px_per_step", [0, 12])
def test_velocity_is_relative_to_the_background(pan_px_per_step):
    images = [
        make_frame((100 + 20 * step, 100 + 5 * step), (400, 250), pan_px=pan_px_per_step * step) for step in range(12)
    ]
    for step, snapshot in enumerate(track_blocks(images)[1:], start=1):
        assert snapshot.track_ids.tolist() == [1, 2]
        assert not snapshot.is_scene_start
        assert snapshot.states["velocity"] == pytest.approx(np.array([[200, 50], [0, 0]]), abs=8)
        assert snapshot.states["box"][0, 0] == pytest.approx(100 + (20 - pan_px_per_step) * step, abs=3)


def test_scene_cut_ends_all_tracks():
    snapshots = track_blocks([make_frame((100 + 10 * step, 100), seed=step // 4) for step in range(8)])
    assert [snapshot.is_scene_start for snapshot in snapshots] == [True, False, False, False] * 2
    assert [snapshot.track_ids.tolist() for snapshot in snapshots] == [[1]] * 4 + [[2]] * 4
